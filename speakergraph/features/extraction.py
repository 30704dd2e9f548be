"""From a manifest to a corpus: each modality's front end, run over every row."""

import json
import logging
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.manifest import Manifest
from speakergraph.errors import InputError, refuse, some
from speakergraph.features.encoding import AudioEncoder, encode_clips
from speakergraph.features.faces import read_faces
from speakergraph.progress import tracked
from speakergraph.storage import StrPath

if TYPE_CHECKING:
    from speakergraph.features.text import TextEncoder

logger = logging.getLogger(__name__)

COLUMN_OF = {"text": "text", "visual": "visual", "audio": "path"}
FACE_STEP_SECONDS = 0.2
MAX_TRANSCRIPT_CHARACTERS = 50_000


def make_audio_encoder(
    choice: str | AudioEncoder | None, recorded: Mapping[str, Any] | None = None
) -> AudioEncoder:
    """The encoder that the user chose; or the one that a run ``recorded``, which a name can only relocate."""
    if choice is not None and not isinstance(choice, str):
        if recorded and json.loads(json.dumps(choice.settings)) != _without(recorded, "width"):
            raise InputError(
                f"The run was trained on the audio features {dict(recorded)}, not {choice.settings}."
            )
        return choice
    if recorded and recorded.get("name") != "logmel" and not {"name", "revision", "layers"} <= set(recorded):
        raise InputError(
            f"The run was trained on your own audio encoder, {dict(recorded)}. "
            "Pass that encoder to load_corpus, and give the run the corpus."
        )
    # The encoders load torch, which a corpus of ready-made features should not wait for.
    from speakergraph.features.logmel import LogMelEncoder
    from speakergraph.features.pretrained import DEFAULT_AUDIO_MODEL, PretrainedEncoder

    settings = _settings(choice, recorded, DEFAULT_AUDIO_MODEL)
    return (
        LogMelEncoder(**_without(settings, "name"))
        if settings["name"] == "logmel"
        else PretrainedEncoder(**settings)
    )


def make_text_encoder(choice: str | None, recorded: Mapping[str, Any] | None = None) -> "TextEncoder":
    """Like :func:`make_audio_encoder`, for transcripts."""
    from speakergraph.features.text import DEFAULT_TEXT_MODEL, TextEncoder

    return TextEncoder(**_settings(choice, recorded, DEFAULT_TEXT_MODEL))


def _settings(name: str | None, recorded: Mapping[str, Any] | None, default: str) -> dict[str, Any]:
    if recorded is None:
        return {"name": name or default}
    if name and (name == "logmel") != (recorded["name"] == "logmel"):
        raise InputError(f"The run was trained on {recorded['name']} features, so it cannot use {name}.")
    return _without(recorded, "width") | ({"name": name} if name else {})


def _without(settings: Mapping[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name != key}


def extract(
    manifest: Manifest,
    out: StrPath | None = None,
    *,
    audio_encoder: str | AudioEncoder | None = None,
    text_encoder: str | None = None,
    voice_encoder: AudioEncoder | None = None,
    front_end: Mapping[str, Any] | None = None,
) -> Corpus:
    """Make the features of every row. All files are checked first, and their faults raised together.

    A row's audio sets its step count, and the other modalities are pooled or stretched to it. Without audio
    its tokens do, and with only a face table there is a step every 0.2 s.

    Args:
        manifest: The rows.
        out: A folder to store the corpus in.
        audio_encoder: ``logmel``, a model's name or folder, or an encoder.
        text_encoder: A model's name or folder.
        voice_encoder: Gives each clip's voice embedding.
        front_end: An earlier corpus's. Only its modalities are read, and exactly as they were then.
    """
    recorded = front_end or {}
    has = {"text": any(manifest.texts), "visual": any(manifest.faces), "audio": any(manifest.clips)}
    widths = _widths(manifest.source, has, front_end)
    read = {name for name in widths if has[name]}
    made: dict[str, Any] = {name: recorded[name] for name in widths if name in recorded}
    with CorpusWriter(out, widths, source=manifest.source) as writer:
        columns = recorded.get("visual", {}).get("columns")
        faces = read_faces(manifest.faces if "visual" in read else [], columns)
        made.setdefault("visual", {"columns": faces.columns})
        faults = faces.faults + (_overlong_transcripts(manifest) if "text" in read else [])
        encoders = [voice_encoder] if voice_encoder and has["audio"] else []
        if "audio" in read:
            encoders.insert(0, make_audio_encoder(audio_encoder, recorded.get("audio")))
            made.setdefault("audio", encoders[0].settings)
        clips = [clip for clip in manifest.clips if clip]
        sounds = encode_clips(clips, encoders, faults) if encoders else repeat(None)
        refuse(faults)
        tokens: Iterator[np.ndarray | None] = repeat(None)
        if "text" in read:
            reader = make_text_encoder(text_encoder, recorded.get("text"))
            made.setdefault("text", reader.settings)
            tokens = reader.stream([text for text in manifest.texts if text])
        notes, voices = list(manifest.table["note"]), {}
        # encode_clips shows a bar of its own.
        for row in range(len(manifest)) if encoders else tracked(range(len(manifest)), "Encoding"):
            sound = next(sounds) if manifest.clips[row] else None
            if sound and voice_encoder:
                voices[row] = sound[-1]
            if manifest.clips[row] and not sound and "audio" in read:
                notes[row] = "silent"
            modalities = {
                "audio": sound[0] if sound and "audio" in read else None,
                "text": next(tokens) if manifest.texts[row] else None,
                "visual": faces.frames(row),
            }
            writer.add(modalities, _step_count(modalities, faces.seconds(row)), f"row {manifest.rows[row]}")
        if encoders:
            next(sounds, None)  # lets the bar close
        corpus = writer.finish(
            manifest.table.assign(note=notes),
            identifying=manifest.identifying,
            emotions=manifest.emotions,
            y=manifest.y,
            voice=voice_matrix(voices, len(manifest)),
            front_end={name: {**made[name], "width": width} for name, width in writer.widths.items()},
        )
    _report_notes(corpus)
    return corpus


def _widths(source: str, has: dict[str, bool], front_end: Mapping[str, Any] | None) -> dict[str, int | None]:
    """The corpus's modalities, with their widths where a run has fixed them."""
    if front_end is None:
        if not any(has.values()):
            raise InputError(
                f"{source}: path, text and visual are empty in every row, so there is nothing to read."
            )
        return {name: None for name in has if has[name]}
    widths = {name: front_end[name].get("width") for name in COLUMN_OF if name in front_end}
    if not widths or set(front_end.get("mosei", ())) - set(widths):
        raise InputError(
            f"The run was trained on ready-made features, which cannot be extracted from {source}. "
            "Give it features of the same kind, or train on a manifest."
        )
    if not any(has[name] for name in widths):
        columns = " or ".join(COLUMN_OF[name] for name in widths)
        raise InputError(f"The run reads {' and '.join(widths)}, but no row of {source} has a {columns}.")
    return widths


def _overlong_transcripts(manifest: Manifest) -> list[str]:
    return [
        f"{manifest.source}, row {row}: its text has {len(text):,} characters; "
        f"the limit is {MAX_TRANSCRIPT_CHARACTERS:,}. Cut it into several rows."
        for row, text in zip(manifest.rows, manifest.texts, strict=True)
        if len(text) > MAX_TRANSCRIPT_CHARACTERS
    ]


def _step_count(modalities: dict[str, np.ndarray | None], face_seconds: float | None) -> int | None:
    for name in ("audio", "text"):
        if (frames := modalities[name]) is not None:
            return len(frames)
    faces = modalities["visual"]
    return (
        max(1, min(round(face_seconds / FACE_STEP_SECONDS), len(faces)))
        if face_seconds and faces is not None
        else None
    )


def voice_matrix(voices: dict[int, np.ndarray], count: int) -> np.ndarray | None:
    """``[count, d]`` with the given rows filled in, or None if there are none."""
    if not voices:
        return None
    matrix = np.zeros((count, len(next(iter(voices.values())))), np.float32)
    matrix[list(voices)] = list(voices.values())
    return matrix


def _report_notes(corpus: Corpus) -> None:
    for note, marked in corpus.table.groupby("note").groups.items():
        if note:
            count = f"{len(marked):,} of {len(corpus):,} rows"
            logger.info(
                '%s: %s marked "%s": %s.', corpus.source, count, note, some(corpus.table["id"][marked], 3)
            )
