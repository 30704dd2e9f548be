"""Any input that the commands take, as a corpus."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.audio.files import is_media
from speakergraph.corpus import sources
from speakergraph.corpus.columns import Columns
from speakergraph.corpus.corpus import Corpus, is_corpus
from speakergraph.corpus.ratings import Ratings, with_ratings
from speakergraph.emotion.recordings import Cutter
from speakergraph.errors import InputError
from speakergraph.features.encoding import AudioEncoder, encode_clips
from speakergraph.features.extraction import extract, voice_matrix
from speakergraph.features.front_ends import make_text_encoder, same_features
from speakergraph.features.transcription import choose_transcriber, transcribed, with_texts
from speakergraph.storage import StrPath

Source = Corpus | sources.Source
_NOT_FEATURES = {"voice", "speech", "transcriber"}


def load_corpus(
    inputs: Source,
    *,
    audio_encoder: str | AudioEncoder | None = None,
    text_encoder: str | None = None,
    labels: StrPath | Sequence[str] | None = None,
    ratings: str | Sequence[str] | Ratings | None = None,
    column: Columns | None = None,
    folds: StrPath | None = None,
    speakers: StrPath | None = None,
    diarise: bool = False,
    speaker_count: int | None = None,
    turns: StrPath | None = None,
    transcribe: bool = False,
    transcriber: str | None = None,
    language: str | None = None,
    front_end: Mapping[str, Any] | None = None,
    voice_encoder: AudioEncoder | None = None,
    needs_voices: Callable[[pd.Series], bool] | None = None,
    device: str | None = None,
    mark_faults: bool = False,
    out: StrPath | None = None,
) -> Corpus:
    """Read ``inputs``, and extract whatever features are not in the cache yet.

    Args:
        inputs: A prepared corpus, a CMU-MOSEI file or folder, or whatever
            :func:`~speakergraph.corpus.sources.read_source` takes. Long recordings are cut into turns.
        audio_encoder: ``logmel``, a model's hub name or folder, or an encoder.
        text_encoder: A model's hub name or folder.
        labels: A manifest's label columns, or the label file for a CMU-MOSEI pickle.
        ratings: Numeric columns to learn in place of emotions, as a list or joined by commas.
        column: The headers of a manifest's columns, as in ``{"path": "take", "ignore": ["end_of_day"]}``.
        folds: CMU-MOSEI's standard folds, if the input lacks them.
        speakers: Who speaks in CMU-MOSEI's videos.
        diarise: Find who spoke when in every bare recording, however short. The next two imply it.
        speaker_count: How many people speak in each recording. By default that is found.
        turns: An RTTM, TextGrid, SRT or WebVTT file that says who spoke when.
        transcribe: Give Whisper's words to each row that has audio and no text. The next two imply it.
        transcriber: A Whisper model's hub name or folder.
        language: The code of the language spoken, such as ``en``. By default it is found for each row.
        front_end: A run's settings. Only its modalities are read, and exactly as they were in training.
        voice_encoder: Embeds the voice of each clip. By default CAM++, or the shipped GhostVLAD where that
            cannot be had.
        needs_voices: Given the rows' speaker ids, says whether to embed the voices at all.
        device: Where pretrained models run. By default a GPU if there is one.
        mark_faults: Give a row whose file cannot be read a note, rather than refuse the whole input.
        out: A new folder to store the corpus in. Without it the features last as long as the corpus does.
    """
    paths, scales = sources.named_paths(inputs), None if ratings is None else Ratings.of(ratings)
    default_voices = cache(partial(_default_voice_encoder, device))
    speech = front_end is None or "speech" in front_end
    cutter = Cutter(default_voices, speech, diarise, speaker_count, turns)
    transcribe = bool(transcribe or transcriber or language)
    if ready := next((path for path in paths if is_corpus(path) or _is_mosei(path)), None):
        if len(paths) > 1:
            raise InputError(
                f"{ready} must be the only input. Only recordings can be given several at a time."
            )
        inputs = Corpus.open(ready) if is_corpus(ready) else inputs
    if ready or isinstance(inputs, Corpus):
        cutter.refuse_if_unused(name := inputs.source if isinstance(inputs, Corpus) else ready)
        if transcribe and not (isinstance(inputs, Corpus) and "transcriber" in inputs.front_end):
            raise InputError(
                f"{name} holds ready-made features. Give `transcribe` the recordings themselves."
            )
    if ready and not isinstance(inputs, Corpus):
        from speakergraph.corpus.mosei import read_mosei

        if audio_encoder:
            raise InputError(f"{ready} holds ready-made features and no audio. Leave out `audio_encoder`.")
        return read_mosei(
            ready,
            out,
            labels=cast(StrPath | None, labels),
            ratings=scales,
            folds=folds,
            speakers=speakers,
            front_end=None if front_end is None else dict(front_end),
            text_encoder=lambda: make_text_encoder(text_encoder, (front_end or {}).get("text"), device),
            prefer_words=text_encoder is not None,
            voice_encoder=lambda: _ClipVoices(voice_encoder or default_voices()),
        )
    if folds or speakers:
        raise InputError(
            "`folds` and `speakers` are for CMU-MOSEI's own files. A manifest has split and speaker columns."
        )
    if isinstance(inputs, Corpus):
        _check_prepared(inputs, front_end, {"audio": audio_encoder, "text": text_encoder}, labels or column)
        inputs = with_ratings(inputs, scales) if scales else inputs
        if out is not None:
            inputs.save(out)
        return inputs
    if labels and scales:
        raise InputError("Give `labels` or `ratings`, not both. A run learns emotions or ratings.")
    recorded = (front_end or {}).get("transcriber")
    whisper = choose_transcriber(transcriber, language, recorded, device) if transcribe or recorded else None
    manifest = sources.read_source(
        inputs, scales or (os.fspath(labels) if isinstance(labels, os.PathLike) else labels), column, cutter
    )
    cutter.refuse_if_unused(manifest.source)
    if whisper and (transcribe or any(manifest.clips)):
        manifest = transcribed(manifest, whisper)
    elif turns and any(manifest.texts):
        manifest = with_texts(manifest, manifest.texts)
    hears = any(manifest.clips) and (front_end is None or "audio" in front_end)
    hears = hears and (needs_voices is None or needs_voices(manifest.table["speaker"]))
    return extract(
        manifest,
        out,
        audio_encoder=audio_encoder,
        text_encoder=text_encoder,
        voice_encoder=(voice_encoder or default_voices()) if hears else None,
        transcriber=whisper.settings if whisper else None,
        front_end=front_end,
        device=device,
        mark_faults=mark_faults,
    )


def labelled_corpus(inputs: Source, **options: Any) -> Corpus:
    """Like :func:`load_corpus`, for work that needs labels."""
    if (corpus := load_corpus(inputs, **options)).y is None:
        raise InputError(
            f"{corpus.source} has no labels. Add an emotion column, name yours with `labels`, "
            "or name columns of numbers on a scale with `ratings`."
        )
    return corpus


def _default_voice_encoder(device: str | None) -> AudioEncoder:
    from speakergraph.voice.encoders import default_encoder

    return default_encoder(device)


def with_voices_by(corpus: Corpus, encoder: AudioEncoder) -> Corpus:
    """Embed a prepared corpus's recordings again, for a run that was trained with another voice encoder."""
    clips = corpus.clips()
    if not any(clips) or not all(clip.path.is_file() for clip in clips if clip):
        raise InputError(
            f"The run knows voices by {encoder.settings['name']}, but {corpus.source} was prepared with "
            "another voice encoder, and its recordings are gone. Give the original input."
        )
    vectors = _ClipVoices(encoder)([clip for clip in clips if clip])
    voice = voice_matrix(dict(zip(np.flatnonzero(list(map(bool, clips))), vectors, strict=True)), len(clips))
    return replace(corpus, voice=voice, front_end={**corpus.front_end, "voice": encoder.settings})


class _ClipVoices:
    """A voice encoder in the form that the CMU-MOSEI reader takes: clips in, and zeros for a silent one."""

    def __init__(self, encoder: AudioEncoder) -> None:
        self.encoder, self.settings = encoder, encoder.settings

    def __call__(self, clips: Sequence[Clip]) -> np.ndarray:
        voices = {row: sound[0] for row, sound in enumerate(encode_clips(clips, [self.encoder])) if sound}
        matrix = voice_matrix(voices, len(clips))
        if matrix is None:
            raise InputError("All the audio that `speakers` gives is silent. Give the videos' own audio.")
        return matrix


def _is_mosei(path: Path) -> bool:
    if is_media(path) or (path / "manifest.csv").is_file():
        return False  # without the wait for the readers to load
    from speakergraph.corpus.mosei import is_mosei

    return is_mosei(path)


def _check_prepared(
    corpus: Corpus, front_end: Mapping[str, Any] | None, chosen: dict[str, object], labels: object
) -> None:
    """A prepared corpus's features and labels are fixed, so refuse whatever asks for others."""
    again = "Give the original input, or prepare it again."
    if labels:
        raise InputError(f"{corpus.source} is already prepared, so its labels and columns are fixed. {again}")
    for modality, name in chosen.items():
        used = corpus.front_end.get(modality, {}).get("name")
        if isinstance(name, str) and used not in (None, name, str(Path(name).resolve())):
            raise InputError(
                f"{corpus.source} was prepared with the {modality} encoder {used}, not {name}. {again}"
            )
    if front_end is None:
        return
    for part in set(front_end) & set(corpus.front_end) - _NOT_FEATURES:
        if not same_features(part, front_end[part], corpus.front_end[part]):
            raise InputError(
                f"{corpus.source} has other {part} features than the run was trained on: "
                f"{str(corpus.front_end[part])[:300]} against {str(front_end[part])[:300]}. {again}"
            )
    if front_end and corpus.front_end and not set(front_end) & set(corpus.front_end) - _NOT_FEATURES:
        raise InputError(
            f"{corpus.source} has {' and '.join(corpus.front_end)} features, but the run was trained on "
            f"{' and '.join(front_end)} features. {again}"
        )
