"""From whatever a user gives to rows: a table, a folder, recordings, or audio in memory."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from speakergraph.audio.clip import Audio, Clip, as_clips
from speakergraph.audio.files import media_files
from speakergraph.corpus.columns import Columns
from speakergraph.corpus.manifest import Labels, Manifest, manifest_from_table, read_manifest
from speakergraph.corpus.recipes import read_layout, read_recipe
from speakergraph.corpus.tables import is_table
from speakergraph.errors import InputError

Source = pd.DataFrame | Audio | Sequence[Audio]


def named_paths(source: Any) -> list[Path]:
    """The files and folders that ``source`` names."""
    items = source if isinstance(source, list | tuple) else [source]
    return [Path(item) for item in items if isinstance(item, str | os.PathLike)]


def read_source(
    source: Source,
    labels: Labels = None,
    columns: Columns | None = None,
    cut: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
) -> Manifest:
    """Return the rows that ``source`` stands for.

    Args:
        source: A manifest, as a file, a folder that holds ``manifest.csv``, or a DataFrame whose paths start
            from the current folder. Or a known corpus's folder, or one with a folder for each emotion. Or any
            number of recordings: files, folders of them, and ``(samples, rate)``.
        labels: As for :func:`read_manifest`; so is ``columns``.
        cut: Turns the rows of recordings that no manifest lists into rows of utterances.
    """
    if isinstance(source, pd.DataFrame):
        return manifest_from_table(source, Path(), "the table", labels, columns)
    if not (clips := as_clips(source)):
        raise InputError("No input was given. Name a manifest, a corpus or some recordings.")
    for clip in clips:
        table = clip.path / "manifest.csv" if len(clips) == 1 and clip.path.is_dir() else clip.path
        if is_table(table) and (table == clip.path or table.is_file()):
            if len(clips) > 1:
                raise InputError(
                    f"{clip} must be the only input. Only recordings can be given several at a time."
                )
            return read_manifest(table, labels, columns)
    recordings = [recording for clip in clips for recording in _recordings(clip)]
    name, rows = "the recordings" if len(clips) > 1 else str(clips[0]), pd.DataFrame({"path": recordings})
    if len(clips) == 1 and (folder := clips[0].path).is_dir():
        files = [clip.path for clip in recordings]
        if (recipe := read_recipe(folder, files)) is not None:
            return manifest_from_table(recipe, folder, name, labels, columns)
        rows = rows.join(read_layout(folder, files))
    return manifest_from_table(cut(rows) if cut else rows, Path(), name, labels, columns)


def _recordings(clip: Clip) -> list[Clip]:
    if clip.waveform or not clip.path.is_dir():
        return [clip]
    if not (files := media_files(clip.path)):
        raise InputError(
            f"{clip} holds no manifest.csv, known corpus, or audio or video file. Check the path."
        )
    return list(map(Clip, files))
