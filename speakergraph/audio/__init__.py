"""Decoding, resampling and speech detection."""
