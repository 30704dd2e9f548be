"""Voice encoders, and finding speakers by their voices."""
