"""What each part of the default SaGMN is worth: test UAR in % in each kind of company, over three seeds.

Changes to the edges, the gate and the linear path keep the trained weights and refit what follows them.
With no ``--corpus`` the data is generated.
"""

import copy
from dataclasses import replace
from pathlib import Path

import pandas as pd

import speakergraph as sg
from benchmarks.timing import Row
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion.calibration import calibrate
from speakergraph.emotion.graphs import Utterances, split_corpus
from speakergraph.emotion.network import Network

PAPER_GRAPH = {"adjacency": "dot", "root": False, "speaker_gate": False}
TRAINED = {
    "sagmn": {},
    "amfn": {"model": "amfn"},
    "the paper's graph": {"layers": PAPER_GRAPH, "k": 0},
    "no root term": {"layers": {"root": False}},
    "no mixup": {"mixup": 0.0},
}
REFITTED = {
    "sagmn": {
        "k=4": {"k": 4},
        "k=16": {"k": 16},
        "dense": {"layers": {"adjacency": "dense"}},
        "no edges between speakers": {"between_speakers": False},
        "no speaker gate": {"layers": {"speaker_gate": False}},
        "no linear path": {"linear_path": False},
    },
    "amfn": {"amfn, no linear path": {"linear_path": False}},
}


def refitted(trained: sg.EmotionRecognizer, corpus: sg.Corpus, changes: dict) -> sg.EmotionRecognizer:
    other = copy.copy(trained)
    layers = {**trained.settings.layers, **changes.get("layers", {})}
    other.settings = replace(trained.settings, **{**changes, "layers": layers})
    other._network = Network(other.settings, corpus.widths, len(corpus.emotions), corpus.y.ndim == 2).to(
        other.device
    )
    weights = trained.network_.state_dict().items()
    kept = {
        name: value
        for name, value in weights
        if name.startswith(("members", "standardize")) and ".gate." not in name
    }
    other.network_.load_state_dict(kept, strict=False)
    usable = corpus.labelled & (corpus.lengths > 0)
    train, valid = (
        Utterances.of(corpus.select(usable & (corpus.table["split"] == part))) for part in ("train", "valid")
    )
    calibrate(other.network_, train.graph(other.settings), valid, other.settings)
    return other


def run(quick: bool, corpus: Path | None, out: Path) -> list[Row]:
    data = split_corpus(sg.load_corpus(corpus) if corpus else generate_corpus(*(5, 8) if quick else ()))
    rows = []
    for seed in range(1 if quick else 3):
        for name, settings in TRAINED.items():
            # The rest is about one-of-many labels, and would take long on a corpus the size of CMU-MOSEI.
            if data.y.ndim == 2 and name not in REFITTED:
                continue
            folder = out / "runs" / f"{name.replace(' ', '-')}-seed{seed}"
            trained = sg.EmotionRecognizer(**settings, seed=seed, epochs=1 if quick else None).fit(
                data, folder
            )
            variants = {
                label: refitted(trained, data, changes) for label, changes in REFITTED.get(name, {}).items()
            }
            for label, recognizer in {name: trained, **variants}.items():
                conditions = recognizer.evaluate(data)["conditions"]
                rows.append(
                    {"case": label} | {key: 100 * scores["uar"] for key, scores in conditions.items()}
                )
    return pd.DataFrame(rows).groupby("case", sort=False).mean().reset_index().to_dict("records")
