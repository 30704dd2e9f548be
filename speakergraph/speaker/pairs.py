"""Trial lists in VoxCeleb's form: on each line, perhaps a label, and then two recordings."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.corpus.tables import read_lines
from speakergraph.errors import InputError, refuse
from speakergraph.speaker.ensemble import Enrolment
from speakergraph.speaker.scoring import heard_chunks, trial_columns
from speakergraph.speaker.system import System

LABELS = {"1": 1, "0": 0, "target": 1, "nontarget": 0}


def read_pairs(path: Path) -> pd.DataFrame:
    """Return ``enroll``, ``probe`` and any ``label`` (1 for one speaker), indexed by line."""
    rows, faults = {}, []
    for number, line in enumerate(read_lines(path), 1):
        if not (fields := _fields(line)):
            continue
        if len(fields) == 3 and fields[0] in LABELS:
            rows[number] = (*fields[1:], LABELS[fields[0]])
        elif len(fields) == 3 and fields[2] in LABELS:
            rows[number] = (*fields[:2], LABELS[fields[2]])
        elif len(fields) == 2 and not LABELS.keys() & fields:
            rows[number] = (*fields, -1)
        else:
            faults.append(
                f"{path}, line {number}: {line.strip()[:80]!r} is not two paths, with or without 1 or 0 "
                "before them. Put quotes round a path that has spaces."
            )
    refuse(faults)
    pairs = pd.DataFrame(rows.values(), list(rows), ["enroll", "probe", "label"])
    if (is_bare := pairs["label"] < 0).all():
        return pairs.drop(columns="label")
    if is_bare.any():
        raise InputError(
            f"{path}, line {is_bare.idxmax()}: there is no label. Give one on every line, or on none."
        )
    return pairs


def _fields(line: str) -> list[str]:
    if "\t" in line.strip() or '"' not in line:
        return [field.strip() for field in line.strip().split("\t" if "\t" in line.strip() else None)]
    return next(csv.reader([line.strip()], delimiter=" ", skipinitialspace=True))


def score_pairs(system: System, path: Path, root: Path) -> pd.DataFrame:
    """See :meth:`SpeakerVerifier.score_pairs`. Each recording is heard once, however many pairs it is in."""
    pairs = read_pairs(path)

    def distinct(column: str) -> tuple[np.ndarray, list[Clip]]:
        names = pairs[column].drop_duplicates()
        clips = [Clip(root / name, origin=f"{path}, line {line}") for line, name in names.items()]
        return pd.factorize(pairs[column])[0], clips

    (model_of, enrolled), (probe_of, probes) = distinct("enroll"), distinct("probe")
    if not (enrolled[0].path.exists() or probes[0].path.exists()):
        raise InputError(
            f"{enrolled[0]} does not exist. Name the folder that the paths start from in `root`."
        )
    system.front_end.check([*enrolled, *probes])
    enrolments: dict[int, Enrolment] = {}
    for chunk in heard_chunks(system, enrolled):
        enrolments.update(zip(chunk, system.enrol([[clip] for clip in chunk.values()]), strict=True))
    scores, is_trusted = np.full(len(pairs), np.nan), np.ones(len(pairs), bool)
    has_model = np.isin(model_of, list(enrolments))
    for chunk in heard_chunks(system, probes):
        if len(trials := np.flatnonzero(has_model & np.isin(probe_of, list(chunk)))):
            models, rows = np.unique(model_of[trials], return_inverse=True)
            fused, trusted = system.verdicts(
                system.evidence([enrolments[m] for m in models], list(chunk.values()))
            )
            cells = rows, np.searchsorted(list(chunk), probe_of[trials])
            scores[trials], is_trusted[trials] = fused[cells], trusted[cells]
    return pairs.reset_index(drop=True).join(trial_columns(scores, is_trusted, system.calibration.threshold))
