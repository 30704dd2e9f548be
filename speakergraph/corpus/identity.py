"""Knowing rows by their content, whatever they are called and wherever they lie."""

import hashlib
import json

import numpy as np

from speakergraph.corpus.corpus import Corpus

_SKETCH_WIDTH = 4
_TOLERANCE = 2e-4  # of the rows' spread: far above rounding, and far below the gap between two takes


def content_digest(corpus: Corpus) -> str:
    """Ties each row's features to its label, speaker and part. The order of the rows makes no difference."""
    rows = []
    for row, names in enumerate(corpus.table[["speaker", "split"]].to_numpy().tolist()):
        digest = hashlib.sha256(json.dumps(names).encode())
        arrays = [values[row] for values in (corpus.y, corpus.voice) if values is not None]
        for array in arrays + [corpus.steps(modality, row) for modality in corpus.features]:
            digest.update(array.tobytes())
        rows.append(digest.digest())
    names = json.dumps([corpus.emotions, corpus.widths, corpus.rated])
    return hashlib.sha256(names.encode() + b"".join(sorted(rows))).hexdigest()


def is_recorded(corpus: Corpus) -> np.ndarray:
    """``[N]``, whether a row has more than its text, which another utterance may well share."""
    return np.any(
        [has & (name != "text") for name, has in corpus.present.items()] or [corpus.lengths < 0], axis=0
    )


def sketches(corpus: Corpus) -> np.ndarray:
    """Each row's length and four projections, ``[N, 5]``, which survive extraction on another machine.

    They are of its audio, or else its face, or else its text. A row with no input is NaN.
    """
    result = np.full((len(corpus), 1 + _SKETCH_WIDTH), np.nan, np.float32)
    for modality in sorted(corpus.features, key=lambda name: (name != "audio", name == "text", name)):
        # Not a random generator's output, which may change between releases of numpy.
        directions = np.sin(
            np.outer(np.arange(1, corpus.widths[modality] + 1) ** 2.0, np.arange(1, _SKETCH_WIDTH + 1))
        )
        for row in np.flatnonzero(
            corpus.present[modality] & (corpus.lengths > 0) & np.isnan(result[:, 0])
        ).tolist():
            steps = corpus.steps(modality, row)
            waves = np.cos(np.outer(np.arange(len(steps)), np.arange(_SKETCH_WIDTH)))
            result[row] = len(steps), *np.einsum("tk,tk->k", steps @ directions, waves) / len(steps)
    return result


def found_among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``[N]``, whether each of the sketches ``rows`` is also one of ``others``."""
    from scipy.spatial import KDTree

    known, others = ~np.isnan(rows[:, 0]), others[~np.isnan(others[:, 0])]
    if len(others) and known.any():
        reach = max(_TOLERANCE * float(others[:, 1:].std(axis=0).mean()), 1e-5)
        known[known] = np.isfinite(KDTree(others).query(rows[known], p=np.inf, distance_upper_bound=reach)[0])
    return known & bool(len(others))
