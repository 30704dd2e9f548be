"""Who speaks in each video: from COVAREP's frames, or from what the user knows."""

import logging
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.audio.files import best_copies_first, media_files
from speakergraph.corpus.mosei.alignment import usable_frames
from speakergraph.corpus.tables import read_table
from speakergraph.errors import InputError, some

logger = logging.getLogger(__name__)

COVAREP_WIDTH = 74
_PITCH, _VOICED = 0, 1
# The glottal source (NAQ, QOQ, H1-H2, PSP, MDQ, Rd), and the mel cepstrum without its loudness term.
_TIMBRE = [2, 3, 4, 5, 6, 8, *range(12, 36)]
_LOWEST_PITCH_HZ = 50
VOICE_TERMS = 2 + len(_TIMBRE)


def voice_terms(frames: np.ndarray) -> np.ndarray:
    """Return ``[T, 32]`` terms of ``[T, 74]`` COVAREP rows, whose sum over an utterance describes its voice.

    The first is the row's weight: 1 for a voiced frame, or the voiced share of a word's mean. The others are
    log pitch and timbre, times that weight.
    """
    pitch = np.log(np.maximum(frames[:, _PITCH], _LOWEST_PITCH_HZ))
    terms = np.column_stack([np.ones_like(pitch), pitch, frames[:, _TIMBRE]])
    return terms * np.clip(frames[:, [_VOICED]], 0, 1)


def covarep_voices(
    sums: np.ndarray, train: np.ndarray, settings: dict[str, Any] | None
) -> tuple[np.ndarray | None, dict[str, Any] | None]:
    """Turn sums of :func:`voice_terms` into unit embeddings: the voiced means, standardised.

    Args:
        sums: ``[N, 32]``.
        train: ``[N]``, the rows from which the standardisation is learnt.
        settings: An earlier call's, to use its standardisation.

    Returns:
        ``[N, 31]`` with zeros for a row that is never voiced, and the settings; or None twice if all rows are
        so.
    """
    voiced = sums[:, 0] > 0
    if not voiced.any():
        return None, None
    means = sums[:, 1:] / np.where(voiced, sums[:, 0], 1)[:, None]
    if settings is None:
        sample = means[voiced & train] if (voiced & train).any() else means[voiced]
        scale = np.where(sample.std(axis=0) > 1e-5, sample.std(axis=0), 1)
        settings = {"name": "COVAREP", "centre": sample.mean(axis=0).tolist(), "scale": scale.tolist()}
    return _unit(voiced[:, None] * (means - settings["centre"]) / settings["scale"]), settings


def table_speakers(path: Path, videos: pd.Series) -> pd.Series:
    """Return each video's speaker from a table. A video that it lacks is its own speaker."""
    table = read_table(path)
    key = "video_id" if "video_id" in table else "video"
    if key not in table or "speaker" not in table:
        raise InputError(f"{path} needs the columns video_id and speaker; it has {some(table.columns)}.")
    table = table[table["speaker"] != ""].drop_duplicates([key, "speaker"])
    if len(twice := table[table.duplicated(key)]):
        raise InputError(
            f"{path}, row {twice.index[0]}: {twice[key].iloc[0]} has a second speaker. Keep one."
        )
    speakers = videos.map(table.set_index(key)["speaker"])
    _count_missing(path, videos, speakers.notna().to_numpy(), "each is its own speaker")
    # Many video ids are numbers, and so are many speaker ids.
    stand_ins = videos.where(~videos.isin(table["speaker"]), "video " + videos)
    return speakers.where(speakers.notna(), stand_ins)


def stored_voices(path: Path, table: pd.DataFrame) -> np.ndarray:
    """Return ``[N, d]`` from an ``.npz`` file that has a vector under each sentence's id or its video's."""
    remedy = "Write it with numpy.savez(path, **{video_id: vector})."
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            held = set(file.files)
            keys = table["id"].where(table["id"].isin(held), table["video_id"])
            vectors = {key: np.squeeze(file[key]).astype(np.float64) for key in held.intersection(keys)}
    except (OSError, ValueError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as embeddings ({error}). {remedy}") from error
    _count_missing(path, table["video_id"], keys.isin(held).to_numpy(), "they get no edges to other videos")
    shape = vectors[min(vectors)].shape
    for key, vector in vectors.items():
        if (
            vector.shape != shape
            or vector.ndim != 1
            or usable_frames(vector[None]).unusable.any()
            or not vector.any()
        ):
            raise InputError(
                f"{path}: {key} has shape {vector.shape}, and the first has {shape}. All must be vectors of "
                f"one width, finite and not zero. {remedy}"
            )
    return _unit(np.stack([vectors.get(key, np.zeros(shape)) for key in keys]))


def audio_clips(folder: Path, table: pd.DataFrame) -> list[Clip | None]:
    """Return each sentence's stretch of ``<video id>.wav``, or of other media so named, in ``folder``."""
    if table.reindex(columns=["start", "end"]).isna().to_numpy().all():
        raise InputError(
            f"The sentences have no times at which to cut {folder}. Add `labels` CMU_MOSEI_Labels.csd."
        )
    files = {path.stem: path for path in reversed(best_copies_first(media_files(folder)))}
    clips = [
        Clip(files[video], max(start, 0.0), end, name) if video in files and end > max(start, 0.0) else None
        for name, video, start, end in table[["id", "video_id", "start", "end"]].itertuples(index=False)
    ]
    found = np.array([clip is not None for clip in clips])
    _count_missing(folder, table["video_id"], found, "they get no edges to other videos")
    return clips


def _count_missing(source: Path, videos: pd.Series, found: np.ndarray, outcome: str) -> None:
    missing = videos[~found].unique()
    if not found.any():
        raise InputError(
            f"{source} has none of the videos, such as {some(missing, 3)}. Name its entries by video id."
        )
    if len(missing):
        logger.warning("%s lacks %d videos (%s); %s.", source, len(missing), some(missing, 3), outcome)


def _unit(vectors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.where(norms > 0, norms, 1)).astype(np.float32)
