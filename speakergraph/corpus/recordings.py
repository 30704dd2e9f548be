"""Bare audio and video files as a manifest."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import MEDIA_SUFFIXES, duration, stream
from speakergraph.audio.pauses import LONG_RECORDING_SECONDS, segments
from speakergraph.corpus.manifest import Manifest
from speakergraph.errors import InputError, refuse
from speakergraph.progress import tracked

logger = logging.getLogger(__name__)


def media_files(folder: Path) -> list[Path]:
    """The audio and video files in ``folder`` and below it, by name. Hidden ones are not recordings."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in MEDIA_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def manifest_of_recordings(paths: Sequence[Path]) -> Manifest:
    """One row for each short clip, and one for each stretch between the pauses of a long recording.

    Args:
        paths: Files, and folders of them.
    """
    files, faults = [], []
    for path in paths:
        found = media_files(path) if path.is_dir() else [path]
        files += found
        if not found:
            faults.append(
                f"{path} holds no manifest.csv, known corpus, or audio or video file. Check the path."
            )
    clips = []
    for file in tracked(files, "Reading recordings"):
        try:
            is_long = duration(Clip(file)) > LONG_RECORDING_SECONDS
            spans = segments(stream(Clip(file))) if is_long else []
        except InputError as error:
            faults.append(str(error))
            continue
        clips += [Clip(file, *span) for span in spans] or [Clip(file)]
        if spans:
            logger.info("%s was cut at its pauses into %d parts.", file, len(spans))
    refuse(faults)
    given = pd.DataFrame({"path": [str(clip.path) for clip in clips]})
    if any(clip.end for clip in clips):
        given[["start", "end"]] = np.array([(clip.start, clip.end) for clip in clips], float)
    table = given.assign(
        id=[f"{clip.path}@{clip.start}" if clip.end else str(clip.path) for clip in clips],
        speaker="",
        split="",
        note="",
        clip=[str(clip.path.absolute()) for clip in clips],
    )
    return Manifest(
        table=table,
        identifying=list(given.columns),
        clips=list(clips),
        texts=[""] * len(clips),
        faces=[None] * len(clips),
        emotions=[],
        y=None,
        rows=list(range(1, len(clips) + 1)),
        source=str(paths[0]) if len(paths) == 1 else "the recordings",
    )
