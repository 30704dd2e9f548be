"""Labels and speakers that are most likely one, written in two ways."""

import re
from difflib import SequenceMatcher
from itertools import combinations

import pandas as pd

from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.headers import USUAL_EMOTIONS
from speakergraph.errors import some

_MOST_COMPARED_LABELS = 300
_RARE_SHARE = 0.25


def likely_typos(corpus: Corpus) -> list[str]:
    """Each doubtful pair, with its remedy."""
    table = corpus.table[corpus.table["split"] != "none"]
    found = []
    if corpus.y is not None and corpus.y.ndim == 1:
        labels = pd.Series(corpus.emotions, dtype=object).reindex(corpus.y[table.index]).set_axis(table.index)
        counts = labels.value_counts().head(_MOST_COMPARED_LABELS)
        for common, rare in combinations(counts.index, 2):
            if _is_variant(rare, common, counts[rare] <= max(1, _RARE_SHARE * counts[common])):
                where = some(table["id"][labels == rare], 3)
                found.append(f"the emotion {rare!r} ({where}) looks like {common!r}.")
    named = table["speaker"][table["speaker"] != table.get("video_id", "")].drop_duplicates()
    plain = named.str.casefold().str.replace(r"(?<!\d)[\s_-]|[\s_-](?!\d)", "", regex=True)
    for _, names in named[plain.duplicated(keep=False)].groupby(plain):
        found.append(f"the speakers {' and '.join(map(repr, names))} look like one.")
    return [f"{doubt} Spell them alike, or give them names that differ more." for doubt in found]


def _is_variant(label: str, other: str, is_rare: bool) -> bool:
    if label in USUAL_EMOTIONS and other in USUAL_EMOTIONS:
        return USUAL_EMOTIONS[label] == USUAL_EMOTIONS[other]
    if re.search(r"\d", label + other) or abs(len(label) - len(other)) > 1:
        return False
    is_suspect = is_rare or label in USUAL_EMOTIONS or other in USUAL_EMOTIONS
    return is_suspect and (
        sorted(label) == sorted(other) or SequenceMatcher(None, label, other).ratio() >= 0.8
    )
