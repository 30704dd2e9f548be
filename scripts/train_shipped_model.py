"""Rebuild the shipped emotion model: python scripts/train_shipped_model.py DATA WORK

DATA holds the corpora that the model card names, each with a manifest.csv, and the folders rooms and
non-speech. The run is kept in WORK, so the same command resumes. No test speaker takes part.
"""

import logging
import math
import shutil
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import speakergraph as sg
from speakergraph.audio.augmentation import Augmentation
from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import decode
from speakergraph.corpus.combining import APART
from speakergraph.emotion.graphs import Utterances
from speakergraph.emotion.recognizer import SHIPPED_RUN
from speakergraph.emotion.training_set import learnt_parts
from speakergraph.features.pretrained import PretrainedEncoder

EMOTIONS = ["anger", "disgust", "fear", "happy", "neutral", "sad"]
CLASSES = sorted([*EMOTIONS, "neutral" + APART])
ACTED = ("crema-d", "emodb", "banglaser")
# With no margin round the speech, nothing that surrounds a clip can change its answer.
FRONT_END = {"audio": PretrainedEncoder().settings, "speech": {"margin": 0}}
SETTINGS = {"augment": 1, "epochs": 4, "device": "cpu"}
# The rest were chosen by trying a few values on whole corpora that training never met. The card lists them.
BLEND, SCALE = (0.5, 0.45), 0.55
OFFSETS = {"disgust": -0.4, "fear": -0.4, "sad": -0.3, "neutral" + APART: -0.5}
# Beside a gate that is fitted in one studio, it needs more disagreement before it takes a speaker's mean off.
GATE_VARIETY = [[-15.9, 12.2, 11.3, -0.1], [-2.2, 1.9, 2.2, 5.0]]
GATE_READINGS = [[-0.15, 0.7, 0.3, 0.25], [0.6, 0.5, -2.05, -0.2]]


def read(folder: Path) -> sg.Corpus:
    rows = pd.read_csv(folder / "manifest.csv", dtype=str)
    rows["speaker"] = rows["speaker"].fillna(rows["path"])
    rows["path"] = [folder / path for path in rows["path"]]
    if "emotion" not in rows:
        rows[["start", "end"]] = list(map(middle, rows["path"]))
        rows["emotion"] = "neutral"
    rows = rows[rows["emotion"].isin(EMOTIONS)].filter(
        ["path", "start", "end", "speaker", "emotion", "split"]
    )
    return replace(
        sg.load_corpus(rows, front_end=FRONT_END, needs_voices=lambda _: False), source=folder.name
    )


def middle(path: Path) -> tuple[float, float]:
    """1.5 to 5 s of an everyday clip, or the model would learn that long speech is neutral."""
    seconds = len(decode(Clip(path))) / SAMPLE_RATE
    length = min(seconds, 1.5 + 3.5 * (zlib.crc32(path.name.encode()) % 100 / 100))
    start = round((seconds - length) / 2, 2)
    return start, round(start + length, 2)


def calibrate(recognizer: sg.EmotionRecognizer, acted: list[sg.Corpus]) -> None:
    """Replace what was fitted on speakers of the training studios by what suits a new place."""
    network = recognizer.network_
    network.linear_path.blend.copy_(torch.tensor(BLEND))
    network.log_scale.fill_(math.log(SCALE))
    network.offset.copy_(torch.tensor([OFFSETS.get(name, 0.0) for name in CLASSES]))
    network.gate.variety.copy_(torch.tensor(GATE_VARIETY))
    network.gate.readings.copy_(torch.tensor(GATE_READINGS))
    # An ordinary speaker shows every emotion equally, which is not how the corpora are mixed.
    acted = [corpus.select(corpus.lengths > 0) for corpus in map(learnt_parts, acted)]
    graphs = [Utterances.of(corpus).alone(recognizer.settings) for corpus in acted]
    logits = torch.cat([next(network.read([graph])).alone for graph in graphs])
    labels = np.concatenate([np.array(corpus.emotions)[corpus.y] for corpus in acted])
    network.gate.centre.copy_(torch.stack([logits[labels == name].mean(0) for name in EMOTIONS]).mean(0))


def build(data: Path, work: Path) -> sg.EmotionRecognizer:
    corpora = [read(data / name) for name in (*ACTED, "everyday")]
    augmentation = Augmentation(data / "rooms", data / "non-speech" / "audio")
    recognizer = sg.EmotionRecognizer(**SETTINGS).fit(corpora, work / "all", augmentation=augmentation)
    calibrate(recognizer, corpora[: len(ACTED)])
    return recognizer


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("speakergraph").setLevel(logging.INFO)
    data, work = (Path(argument).absolute() for argument in sys.argv[1:])
    shutil.rmtree(work / "shipped", ignore_errors=True)
    build(data, work).save(work / "shipped")
    shutil.copytree(work / "shipped", SHIPPED_RUN, dirs_exist_ok=True)
