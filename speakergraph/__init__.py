"""Emotion recognition on a graph of similar voices, and speaker verification on emotional speech."""
