"""From a manifest to a corpus: each modality's front end, run over every row."""

import logging
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.labels import shown_labels
from speakergraph.corpus.manifest import Manifest
from speakergraph.errors import InputError, refuse, some
from speakergraph.features.encoding import (
    NO_SPEECH,
    UNREADABLE,
    AudioEncoder,
    Encoded,
    Encoding,
    speech_margin,
)
from speakergraph.features.faces import read_faces
from speakergraph.features.front_ends import make_audio_encoder, make_text_encoder
from speakergraph.progress import tracked
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

COLUMN_OF = {"text": "text", "visual": "visual", "audio": "path"}
FACE_STEP_SECONDS = 0.2
SPEECH_MARGIN = 0.6  # seconds: breaths and soft endings show emotion too
MAX_TRANSCRIPT_CHARACTERS = 50_000
_OTHER_SOUNDS_SHARE, _OTHER_SOUNDS_SHARE_OF_CLASS = 0.04, 0.15  # the detector misses up to 2% of acted speech


def extract(
    manifest: Manifest,
    out: StrPath | None = None,
    *,
    audio_encoder: str | AudioEncoder | None = None,
    text_encoder: str | None = None,
    voice_encoder: AudioEncoder | None = None,
    transcriber: Mapping[str, Any] | None = None,
    front_end: Mapping[str, Any] | None = None,
    device: str | None = None,
    mark_faults: bool = False,
) -> Corpus:
    """Make the features of every row. All files are checked first, and their faults raised together.

    A row's audio sets its step count, and the other modalities are pooled or stretched to it. Without audio
    its tokens do, and with only a face table there is a step every 0.2 s.
    The arguments are those of :func:`~speakergraph.load_corpus`; ``transcriber`` is the settings to record.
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
        encoders = [voice_encoder] if voice_encoder and has["audio"] else []
        if "audio" in read:
            encoders.insert(0, make_audio_encoder(audio_encoder, recorded.get("audio"), device))
            made.setdefault("audio", encoders[0].settings)
        heard = [row for row, clip in enumerate(manifest.clips) if clip and encoders]
        clips = [clip for clip in manifest.clips if clip and encoders]
        # Cut to its speech, a row's audio would no longer be in step with its face.
        margin = speech_margin(recorded) if front_end else None if "visual" in read else SPEECH_MARGIN
        speech, encoding = margin is not None, Encoding(clips, encoders, margin)
        overlong = _overlong_transcripts(manifest) if "text" in read else []

        def check() -> None:
            faults = faces.faults | {heard[place]: fault for place, fault in encoding.faults.items()}
            if overlong or not mark_faults or len(faults) == len(manifest):
                refuse([*faces.faults.values(), *overlong, *encoding.faults.values()])

        check()
        tokens: Iterator[np.ndarray | None] = repeat(None)
        if "text" in read:
            reader = make_text_encoder(text_encoder, recorded.get("text"), device)
            made.setdefault("text", reader.settings)
            tokens = reader.stream([text for text in manifest.texts if text])
        encoding.run()
        check()
        lacks_speech = encoding.lacks_speech() if speech and not front_end else np.zeros(0, bool)
        if lacks_speech.any() and _are_meant(lacks_speech, manifest, heard):
            logger.info("%s holds sounds other than speech, so each clip is heard whole.", manifest.source)
            speech, encoding = False, Encoding(clips, encoders)
        sounds, notes, voices = iter(encoding), [], {}
        for row in tracked(range(len(manifest)), "Storing features"):
            sound, note = next(sounds) if manifest.clips[row] and encoders else Encoded(None)
            if manifest.y is None and lacks_speech.any() and not speech and sound:
                note = NO_SPEECH  # so that a run for speech still gives it no emotion
            if sound and voice_encoder:
                voices[row] = sound[-1]
            notes.append(f"{UNREADABLE}: {faces.faults[row]}" if row in faces.faults else note)
            modalities = {
                "audio": sound[0] if sound and "audio" in read else None,
                "text": next(tokens) if manifest.texts[row] else None,
                "visual": faces.frames(row),
            }
            writer.add(modalities, _step_count(modalities, faces.seconds(row)), f"row {manifest.rows[row]}")
        check()
        made = {name: {**made[name], "width": width} for name, width in writer.widths.items()}
        corpus = writer.finish(
            manifest.table.assign(note=notes),
            identifying=manifest.identifying,
            **manifest.labels,
            voice=voice_matrix(voices, len(manifest)),
            front_end=made
            | ({"voice": voice_encoder.settings} if voice_encoder and voices else {})
            | ({"transcriber": dict(transcriber)} if transcriber and "text" in made else {})
            | ({"speech": {"margin": margin}} if speech and "audio" in made else {}),
        )
    _report_notes(corpus)
    return corpus


def _are_meant(lacks: np.ndarray, manifest: Manifest, heard: list[int]) -> bool:
    """Whether so many of the ``heard`` rows lack speech, in all or of one class, that they must be meant."""
    if manifest.y is None:
        return bool(lacks.all())
    y = manifest.y[heard]
    classes = shown_labels(y, len(manifest.emotions), manifest.rated).T
    groups = [
        (classes.any(axis=0), _OTHER_SOUNDS_SHARE),
        *((rows, _OTHER_SOUNDS_SHARE_OF_CLASS) for rows in classes),
    ]
    return any(lacks[rows].sum() > share * rows.sum() for rows, share in groups)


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
    for note, marked in corpus.table.groupby(corpus.table["note"].str.partition(":")[0]).groups.items():
        if note:
            count = f"{len(marked):,} of {len(corpus):,} rows"
            logger.log(
                logging.WARNING if note == UNREADABLE else logging.INFO,
                '%s: %s marked "%s": %s.',
                corpus.source,
                count,
                note,
                some(corpus.table["id"][marked], 3),
            )
