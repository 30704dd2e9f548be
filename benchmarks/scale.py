"""How the recogniser's time and memory grow, on generated corpora that are mapped from disk."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import speakergraph as sg
from benchmarks.isolation import isolated, peak_memory
from benchmarks.timing import Row, race
from benchmarks.workloads import PAPER_WIDTHS
from speakergraph.corpus.generated import WIDTHS, generate_corpus
from speakergraph.emotion.training import Training


def corpus_of(count: int, widths: dict[str, int], out: Path | None = None) -> sg.Corpus:
    """Seven utterances a speaker and 21 steps an utterance, as in CMU-MOSEI."""
    return generate_corpus(count // 7, 7, widths, steps=(2, 40), out=out)


def prediction(run_folder: Path, corpus_folder: Path) -> Row:
    recognizer, corpus = sg.EmotionRecognizer.load(run_folder), sg.Corpus.open(corpus_folder)
    recognizer.predict(corpus.select(slice(100)))
    with peak_memory() as memory:
        seconds = race({"ours": partial(recognizer.predict, corpus)}, 1, 0)["ours"]
    return {"case": f"predict {len(corpus):,} utterances", "ours_s": seconds, "peak_mb": memory["megabytes"]}


def epoch(count: int) -> Row:
    """A default run's epochs at the paper's widths, with validation and checkpoints, against bare steps."""
    corpus, spent = corpus_of(count, PAPER_WIDTHS), {"epoch": 0.0, "steps": 0.0}

    def clocked(name: str, key: str) -> None:
        inner = getattr(Training, name)

        def hook(*arguments: object) -> object:
            began = time.perf_counter()
            result = inner(*arguments)
            spent[key] += time.perf_counter() - began
            return result

        setattr(Training, name, hook)

    for name, key in {"train_epoch": "epoch", "validate": "epoch", "update": "steps"}.items():
        clocked(name, key)
    with peak_memory() as memory, tempfile.TemporaryDirectory() as folder:
        epochs = len(sg.EmotionRecognizer().fit(corpus, folder).history_)
    row = {
        "case": f"mean of {epochs} epochs on a corpus of {len(corpus):,}",
        "ours_s": spent["epoch"] / epochs,
    }
    return row | {"over_bare_steps": spent["epoch"] / spent["steps"], "peak_mb": memory["megabytes"]}


def one_long_utterance(count: int, steps: int) -> Row:
    model = sg.SaGMN({"x": 74}, 6)
    short, long = list(torch.randn(count, 21, 74)), [torch.randn(steps, 74)]
    inputs = {"short": short, "long": long, "both": short + long}
    graphs = {
        name: sg.utterance_graph({"x": x}, speaker=np.arange(len(x)) % 50) for name, x in inputs.items()
    }
    seconds = race({name: partial(model.predict, data) for name, data in graphs.items()}, 7)
    case = f"one {steps:,}-step utterance among {count:,} short ones"
    return {
        "case": case,
        "ours_s": seconds["both"],
        "over_each_apart": seconds["both"] / (seconds["short"] + seconds["long"]),
    }


def run(quick: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sg.EmotionRecognizer(epochs=1).fit(corpus_of(140, WIDTHS), folder / "run")
        rows = []
        for count in [140] if quick else [23_002, 230_006]:
            corpus_of(count, WIDTHS, folder / str(count))
            rows.append(
                (prediction if quick else partial(isolated, prediction))(folder / "run", folder / str(count))
            )
    if quick:
        return [*rows, one_long_utterance(10, 50)]
    return [*rows, isolated(epoch, 23_002), one_long_utterance(2000, 5000)]
