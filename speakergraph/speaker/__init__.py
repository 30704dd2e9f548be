"""Speaker verification, voice embeddings and the classical emotion classifiers."""
