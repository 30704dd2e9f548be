"""The graph of utterances: nearest voices, the PyG data object and its batches."""
