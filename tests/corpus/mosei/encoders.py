import numpy as np


class WordLengths:
    """A text encoder whose one feature is each word's length."""

    settings = {"name": "lengths"}  # noqa: RUF012

    def __call__(self, texts):
        return [np.array([[len(word)] for word in text.split()], np.float32) for text in texts]
