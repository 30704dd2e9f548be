"""Utterance tables with ragged features, and the readers of the files that they come from."""
