"""Scores of emotion recognition and speaker verification, as pure functions of arrays."""
