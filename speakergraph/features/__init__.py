"""Audio decoding, and the front ends that turn audio, text and face tables into steps."""
