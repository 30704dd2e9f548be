"""SaGMN, its five baselines and their parts: tensors in, tensors out."""
