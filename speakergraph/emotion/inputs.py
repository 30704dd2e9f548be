"""Any input that the commands take, as a corpus."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import MEDIA_SUFFIXES
from speakergraph.corpus.corpus import Corpus, is_corpus
from speakergraph.corpus.manifest import Manifest, manifest_from_table, read_manifest
from speakergraph.corpus.recipes import read_recipe
from speakergraph.corpus.recordings import manifest_of_recordings
from speakergraph.corpus.tables import TABLE_SUFFIXES
from speakergraph.errors import InputError
from speakergraph.features.encoding import AudioEncoder, encode_clips
from speakergraph.features.extraction import extract, make_text_encoder, voice_matrix
from speakergraph.storage import StrPath

Source = Corpus | pd.DataFrame | StrPath | Sequence[StrPath]
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")


def load_corpus(
    inputs: Source,
    *,
    audio_encoder: str | AudioEncoder | None = None,
    text_encoder: str | None = None,
    labels: StrPath | Sequence[str] | None = None,
    folds: StrPath | None = None,
    speakers: StrPath | None = None,
    front_end: Mapping[str, Any] | None = None,
    voice_encoder: AudioEncoder | None = None,
    out: StrPath | None = None,
) -> Corpus:
    """Read ``inputs``, and extract whatever features are not in the cache yet.

    Args:
        inputs: One manifest (a file, a folder that holds ``manifest.csv``, or a DataFrame whose paths start
            from the current folder), prepared corpus, CMU-MOSEI file or folder, or known corpus's folder.
            Or any number of audio and video files and folders of them; long recordings are cut at pauses.
        audio_encoder: ``logmel``, a model's hub name or folder, or an encoder.
        text_encoder: A model's hub name or folder.
        labels: A manifest's label columns, or the label file for a CMU-MOSEI pickle.
        folds: CMU-MOSEI's standard folds, if the input lacks them.
        speakers: Who speaks in CMU-MOSEI's videos.
        front_end: A run's settings. Only its modalities are read, and exactly as they were in training.
        voice_encoder: Embeds the voice of each clip. By default, the shipped one.
        out: A new folder to store the corpus in. Without it the features last as long as the corpus does.
    """
    paths = [] if isinstance(inputs, Corpus | pd.DataFrame) else _paths(inputs)
    if paths and is_corpus(paths[0]):
        inputs = Corpus.open(paths[0])
    elif paths and _is_mosei(paths[0]):
        from speakergraph.corpus.mosei import read_mosei

        if audio_encoder:
            raise InputError(f"{paths[0]} holds ready-made features and no audio. Leave out --audio-encoder.")
        return read_mosei(
            paths[0],
            out,
            labels=cast(StrPath | None, labels),
            folds=folds,
            speakers=speakers,
            front_end=None if front_end is None else dict(front_end),
            text_encoder=lambda: make_text_encoder(text_encoder, (front_end or {}).get("text")),
            prefer_words=text_encoder is not None,
            voice_encoder=lambda: _ClipVoices(voice_encoder or _shipped_voice_encoder()),
        )
    if folds or speakers:
        raise InputError(
            "--folds and --speakers are for CMU-MOSEI's own files. A manifest has split and speaker columns."
        )
    if isinstance(inputs, Corpus):
        _check_prepared(inputs, front_end, {"audio": audio_encoder, "text": text_encoder}, labels)
        if out is not None:
            inputs.save(out)
        return inputs
    columns = os.fspath(labels) if isinstance(labels, os.PathLike) else labels
    if isinstance(inputs, pd.DataFrame):
        manifest = manifest_from_table(inputs, Path(), "the table", columns)
    else:
        manifest = _manifest(paths, columns)
    hears = any(manifest.clips) and (front_end is None or "audio" in front_end)
    return extract(
        manifest,
        out,
        audio_encoder=audio_encoder,
        text_encoder=text_encoder,
        voice_encoder=(voice_encoder or _shipped_voice_encoder()) if hears else None,
        front_end=front_end,
    )


def _paths(inputs: StrPath | Sequence[StrPath]) -> list[Path]:
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
    if not paths:
        raise InputError("No input was given. Name a manifest, a corpus or some recordings.")
    for path in paths if len(paths) > 1 else ():
        if _is_table(path) or is_corpus(path) or _is_mosei(path):
            raise InputError(
                f"{path} must be the only input. Only recordings can be given several at a time."
            )
    return paths


def _shipped_voice_encoder() -> AudioEncoder:
    from speakergraph.voice.ghostvlad_encoder import VoiceEncoder

    return VoiceEncoder.shipped()


class _ClipVoices:
    """A voice encoder in the form that the CMU-MOSEI reader takes: clips in, and zeros for a silent one."""

    def __init__(self, encoder: AudioEncoder) -> None:
        self.encoder, self.settings = encoder, encoder.settings

    def __call__(self, clips: Sequence[Clip]) -> np.ndarray:
        voices = {row: sound[0] for row, sound in enumerate(encode_clips(clips, [self.encoder])) if sound}
        matrix = voice_matrix(voices, len(clips))
        if matrix is None:
            raise InputError("All the audio that --speakers gives is silent. Give the videos' own audio.")
        return matrix


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _is_mosei(path: Path) -> bool:
    if path.suffix.lower() in MEDIA_SUFFIXES or (path / "manifest.csv").is_file():
        return False  # without the wait for the readers to load
    from speakergraph.corpus.mosei import is_mosei

    return is_mosei(path)


def _manifest(paths: list[Path], labels: str | Sequence[str] | None) -> Manifest:
    first = paths[0]
    if first.suffix.lower() in _SPREADSHEETS:
        raise InputError(f'{first} is not a text table. Save it as "CSV UTF-8", and give that file.')
    if _is_table(first):
        return read_manifest(first, labels)
    if len(paths) == 1 and first.is_dir():
        if (first / "manifest.csv").is_file():
            return read_manifest(first / "manifest.csv", labels)
        if (recipe := read_recipe(first)) is not None:
            return manifest_from_table(recipe, first, str(first), labels)
    return manifest_of_recordings(paths)


def _check_prepared(
    corpus: Corpus, front_end: Mapping[str, Any] | None, chosen: dict[str, object], labels: object
) -> None:
    """A prepared corpus's features and labels are fixed, so refuse whatever asks for others."""
    again = "Give the original input, or prepare it again."
    if labels:
        raise InputError(f"{corpus.source} is already prepared, so --labels cannot change it. {again}")
    for modality, name in chosen.items():
        used = corpus.front_end.get(modality, {}).get("name")
        if isinstance(name, str) and used not in (None, name, str(Path(name).resolve())):
            raise InputError(
                f"{corpus.source} was prepared with the {modality} encoder {used}, not {name}. {again}"
            )
    if front_end is None:
        return
    for part in set(front_end) & set(corpus.front_end) - {"voice"}:
        if _identity(front_end[part]) != _identity(corpus.front_end[part]):
            raise InputError(
                f"{corpus.source} has other {part} features than the run was trained on: "
                f"{str(corpus.front_end[part])[:300]} against {str(front_end[part])[:300]}. {again}"
            )
    if front_end and corpus.front_end and not set(front_end) & set(corpus.front_end) - {"voice"}:
        raise InputError(
            f"{corpus.source} has {' and '.join(corpus.front_end)} features, but the run was trained on "
            f"{' and '.join(front_end)} features. {again}"
        )


def _identity(settings: Any) -> Any:
    """A model is known by its revision, wherever it was kept."""
    is_model = isinstance(settings, Mapping) and "revision" in settings
    return {**settings, "name": None, "width": None} if is_model else settings
