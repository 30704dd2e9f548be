"""Print the figures of the shipped model's card: python scripts/measure_shipped_model.py DATA

A row with no speech counts as a wrong answer.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soxr

import speakergraph as sg
from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import decode
from speakergraph.emotion.training_set import learnt_parts
from speakergraph.metrics.emotion import expected_calibration_error, uar

TRAINED_ON, USED_FOR_CHOICES = ("crema-d", "emodb", "banglaser"), ("nemo", "emovo", "eyase")
COPIED_CLIPS = 80
recognizer, random = sg.EmotionRecognizer.load(), np.random.default_rng(0)


def rows_of(folder: Path) -> pd.DataFrame:
    """The rows of the emotions that the model knows, and of speakers whom it never met."""
    rows = pd.read_csv(folder / "manifest.csv", dtype=str).query("emotion in @recognizer.emotions_")
    rows["path"] = [folder / path for path in rows["path"]]
    if "sex" not in rows:
        names = rows["speaker"].str.extract(r"^(f|m)(?:emale|ale)?\d")[0]
        rows["sex"] = names.map({"f": "female", "m": "male"})
    if folder.name in TRAINED_ON:
        learnt = learnt_parts(recognizer.corpus(rows.drop(columns="sex"), alone=True))
        rows = rows[~rows["speaker"].isin(learnt.table["speaker"])]
    return rows


def scores(rows: pd.DataFrame) -> dict[str, float]:
    y = pd.Index(recognizer.emotions_).get_indexer(rows["emotion"])
    given = rows[["path", "speaker"]]
    chances = {
        "alone": recognizer.probabilities(given, alone=True),
        "whole speaker": recognizer.probabilities(given),
        "one emotion": recognizer.probabilities(given.assign(speaker=rows["speaker"] + rows["emotion"])),
    }
    heard = ~np.isnan(chances["alone"][:, 0])
    said = {name: recognizer.decide(each) for name, each in chances.items()}
    by_sex = rows.reset_index().groupby("sex").indices.items()
    return {
        "clips": len(rows),
        **{name: 100 * uar(y, each) for name, each in said.items()},
        **{
            f"ECE {name}": expected_calibration_error(y[heard], chances[name][heard])
            for name in list(chances)[:2]
        },
        "no speech": 100 * (~heard).mean(),
        **{
            f"{sex} {name}": 100 * uar(y[at], said[name][at]) for sex, at in by_sex for name in list(said)[:2]
        },
    }


def changed_answers(paths: list[Path]) -> dict[str, float]:
    def surrounded(clip: np.ndarray, level: float) -> np.ndarray:
        before, after = random.normal(0, level, (2, SAMPLE_RATE))
        return np.concatenate([before, clip, after])

    def answers(clips: list) -> np.ndarray:
        return recognizer.decide(recognizer.probabilities(clips, alone=True))

    clips = [decode(Clip(path)) for path in paths]
    copies = {
        "1 s of silence at each end": [surrounded(clip, 0) for clip in clips],
        "1 s of noise at -60 dB at each end": [surrounded(clip, 0.001) for clip in clips],
        "8 kHz": [(soxr.resample(clip, SAMPLE_RATE, 8000), 8000) for clip in clips],
    }
    plain = answers(paths)
    return {name: 100 * (answers(each) != plain).mean() for name, each in copies.items()}


def everyday_talk(folder: Path) -> None:
    turns = pd.DataFrame(
        [path.with_suffix(".flac"), float(cells[3]), float(cells[3]) + float(cells[4]), cells[1] + cells[7]]
        for path in sorted(folder.glob("*.rttm"))
        for cells in map(str.split, path.read_text(encoding="utf-8").splitlines())
        if float(cells[4]) >= 1
    ).set_axis(["path", "start", "end", "speaker"], axis=1)
    for alone in (True, False):
        table = recognizer.predict(turns, alone)
        is_sure = table.filter(like="p_").drop(columns="p_neutral").max(axis=1) > 0.7
        neutral, unheard = (table["prediction"] == "neutral").sum(), table["prediction"].isna().sum()
        print(
            f"{len(turns)} turns, {alone=}: {neutral} neutral, {unheard} no speech, "
            f"{is_sure.sum()} other above 0.7"
        )


data = Path(sys.argv[1]).absolute()
corpora = {name: rows_of(data / name) for name in (*TRAINED_ON, *USED_FOR_CHOICES)}
print(pd.DataFrame({name: scores(rows) for name, rows in corpora.items()}).round(2).to_string())
everyday_talk(data / "conversations")
sounds = recognizer.predict(pd.DataFrame({"path": sorted((data / "non-speech/audio").iterdir())}), alone=True)
print(f"{sounds['prediction'].notna().sum()} of {len(sounds)} sounds get an emotion")
sample = pd.concat(
    corpora[name].sample(COPIED_CLIPS, random_state=0) for name in ("crema-d", *USED_FOR_CHOICES)
)
print(changed_answers(list(sample["path"])))
