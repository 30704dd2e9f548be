"""The front ends that turn audio, text and face tables into steps, and their cache."""
