"""From any form of CMU-MOSEI to a corpus."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.mosei import voices
from speakergraph.corpus.mosei.sentences import EMOTIONS, FEATURE_SETS, Sentence, Source, Tally
from speakergraph.corpus.ratings import Ratings, rating_labels
from speakergraph.corpus.splits import PARTS
from speakergraph.errors import InputError, some
from speakergraph.progress import tracked
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

PICKLES, SEQUENCES = (".pkl", ".pickle"), (".csd", ".hdf5", ".h5")
STANDARD_COUNTS = (16_327, 1_871, 4_662)
_LEAST_SHARE = 0.98  # each published form has lost a few sentences
_TEXT_BATCH = 256


class Encoder(Protocol):
    """Gives one array for each transcript or clip: ``[tokens, width]`` states, or a ``[d]`` voice."""

    @property
    def settings(self) -> dict[str, Any]: ...

    def __call__(self, inputs: Any, /) -> Iterable[np.ndarray]: ...


def is_mosei(path: StrPath) -> bool:
    """Whether ``path`` is a pickle or HDF5 file, or a folder of such files."""
    return bool(_files(Path(path)))


def read_mosei(
    path: StrPath,
    out: StrPath | None = None,
    *,
    labels: StrPath | None = None,
    ratings: Ratings | None = None,
    folds: StrPath | Sequence[StrPath] | None = None,
    speakers: StrPath | None = None,
    front_end: dict[str, Any] | None = None,
    text_encoder: Callable[[], Encoder] | None = None,
    prefer_words: bool = False,
    voice_encoder: Callable[[], Encoder] | None = None,
) -> Corpus:
    """Read CMU-MOSEI as one step a word, in the modalities ``text``, ``visual`` and ``audio``.

    Every labelled sentence keeps its row. What it lacks is in the table's ``note``, and all that is dropped
    or filled is counted in the log.

    Args:
        path: A folder of the SDK's .csd files, raw or aligned; MultiBench's ``mosei.hdf5`` or
            ``mosei_raw.pkl``; or a pickle of MulT or MMSA.
        out: A new folder for the corpus. With None it is not kept.
        labels: The label file, to join the emotions to a form that holds sentiment only.
        ratings: Any of ``sentiment`` and the emotions' scores, to learn in place of the emotions' presence.
        folds: As for :func:`~speakergraph.corpus.mosei.folds.read_folds`, for a form that has no folds. By
            default the standard folds are downloaded, once.
        speakers: A table of ``video_id`` and ``speaker``, an ``.npz`` file of embeddings by video or sentence
            id, or a folder of each video's audio. By default a video is a speaker, and COVAREP gives the
            voice.
        front_end: That of a trained run, to make the same features.
        text_encoder: Builds the encoder of transcripts. It is called only if there are no word vectors.
        prefer_words: Encode the transcripts even if there are word vectors.
        voice_encoder: Builds the encoder of lists of ``Clip``. It is called only for a folder of audio.
    """
    path, tally = Path(path), Tally()
    if front_end is not None and "mosei" not in front_end:
        raise InputError(
            f"{path} holds CMU-MOSEI's ready-made features, but the run was trained on other input."
        )
    wanted = front_end["mosei"] if front_end else None
    with ExitStack() as stack:
        source = _open(path, Path(labels) if labels else None, wanted, tally, stack)
        scores = source.table.filter(["sentiment", *(EMOTIONS if ratings else ())])
        scores = scores.where(np.isfinite(scores))
        if ratings:
            targets = rating_labels(scores, ratings, str(path))
        elif EMOTIONS[0] in source.table or front_end is not None:
            targets = {"emotions": list(EMOTIONS), "y": _presence(source.table, tally)}
        else:
            raise InputError(
                f"{labels or path} holds sentiment but no emotions. Add `labels` CMU_MOSEI_Labels.csd to "
                "join them by id, or give `ratings` sentiment."
            )
        table = source.table.assign(
            split=_splits(source.table, path, folds, tally), speaker=source.table.video_id
        )
        known = _known_voices(table, Path(speakers) if speakers else None, voice_encoder)

        if wanted is not None:
            prefer_words = wanted.get("text") == "words"
        elif "text" not in source.feature_sets:
            prefer_words = source.has_words and text_encoder is not None
        settings = _encode_words(source, path, text_encoder) if prefer_words else {}
        settings["mosei"] = {
            name: source.feature_sets[name] for name in FEATURE_SETS if name in source.feature_sets
        }
        _check_feature_sets(settings["mosei"], wanted, path)

        widths = {name: source.widths.get(name) for name in settings["mosei"]}
        with CorpusWriter(out, widths, source=str(path)) as writer:
            sums = _write(source, writer, tally)
            trained = (front_end or {}).get("voice")
            voice, settings["voice"] = known or voices.covarep_voices(
                sums,
                (table["split"] == "train").to_numpy(),
                trained if trained and "centre" in trained else None,
            )
            if trained and settings["voice"] and settings["voice"] != trained:
                raise InputError(
                    f"The run knows voices in another form than {path} gives. Pass the same `speakers`."
                )
            identifying = [name for name in ("id", "video_id", "start", "end", "speaker") if name in table]
            corpus = writer.finish(
                table[[*identifying, "split"]].join(scores),
                identifying=identifying,
                **targets,
                voice=voice,
                front_end=settings,
            )
    tally.log()
    held = [int((table["split"] == part).sum()) for part in PARTS]
    counts = ", ".join(f"{count:,} {part}" for count, part in zip(held, PARTS, strict=True))
    logger.info("Read %s sentences (%s) with %s", f"{len(table):,}", counts, some(settings["mosei"].values()))
    if any(count < _LEAST_SHARE * standard for count, standard in zip(held, STANDARD_COUNTS, strict=True)):
        logger.warning(
            "%s has %s sentences in train, valid and test, where CMU-MOSEI has %s. "
            "Results on it are not standard.",
            path,
            *(" / ".join(f"{count:,}" for count in each) for each in (held, STANDARD_COUNTS)),
        )
    return corpus


def _files(path: Path) -> list[Path]:
    """The .csd files down to two folders below ``path``; failing those, its own pickles and HDF5 files."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in PICKLES + SEQUENCES else []
    sequences = [file for depth in range(3) for file in sorted(path.glob("[!.]*/" * depth + "[!.]*.csd"))]
    named = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in PICKLES + SEQUENCES]
    return sequences or [file for file in named if "mosei" in file.name.lower() or "aligned_" in file.name]


def _open(
    path: Path, labels: Path | None, wanted: dict[str, str] | None, tally: Tally, stack: ExitStack
) -> Source:
    # These load h5py, which a command that only asks is_mosei should not wait for.
    from speakergraph.corpus.mosei.pickles import open_pickle
    from speakergraph.corpus.mosei.sdk import open_sdk

    files = _files(path)
    if not files or not path.exists():
        raise InputError(f"{path} does not exist, or has no CMU-MOSEI files. Check the path.")
    if len(files) > 1 and files[0].suffix != ".csd":
        raise InputError(
            f"{path} holds several forms of the corpus: {some(file.name for file in files)}. Name one."
        )
    names = None if wanted is None else list(wanted.values())
    if files[0].suffix.lower() in PICKLES:
        return open_pickle(files[0], labels, names, tally)
    return open_sdk(path, files, labels, names, tally, stack)


def _splits(
    table: pd.DataFrame, path: Path, folds: StrPath | Sequence[StrPath] | None, tally: Tally
) -> pd.Series:
    from speakergraph.corpus.mosei.folds import read_folds, standard_folds

    if "split" in table:
        if folds:
            logger.warning("%s has its own folds, so `folds` is not used.", path)
        return table["split"]
    fold_of = read_folds(folds) if folds else standard_folds(path if path.is_dir() else path.parent)
    splits = table["video_id"].map(fold_of)
    if splits.isna().all():
        raise InputError(
            f"{path}: none of its videos, such as {some(table['video_id'].unique(), 3)}, is in a fold. "
            "Give `folds` the lists of this corpus's video ids."
        )
    for video in table["video_id"][splits.isna()]:
        tally.add("Sentences of videos in no fold, marked none and left out of training", video)
    return splits.fillna("none")


def _known_voices(
    table: pd.DataFrame, speakers: Path | None, voice_encoder: Callable[[], Encoder] | None
) -> tuple[np.ndarray, dict[str, Any]] | None:
    """Return the embeddings that ``speakers`` gives, with settings. A table's names go into ``table``."""
    if speakers is None:
        return None
    if speakers.suffix.lower() == ".npz":
        voice = voices.stored_voices(speakers, table)
        return voice, {"name": "given", "width": voice.shape[1]}
    if not speakers.is_dir():
        table["speaker"] = voices.table_speakers(speakers, table["video_id"])
        return None
    if voice_encoder is None:
        raise InputError(f"Reading voices from the audio in {speakers} needs a voice_encoder.")
    clips = voices.audio_clips(speakers, table)
    encoder = voice_encoder()
    vectors = np.stack(list(encoder([clip for clip in clips if clip])))
    voice = np.zeros((len(clips), vectors.shape[1]), np.float32)
    voice[[clip is not None for clip in clips]] = vectors
    return voice, encoder.settings


def _encode_words(source: Source, path: Path, text_encoder: Callable[[], Encoder] | None) -> dict[str, Any]:
    """Make token states the text modality of ``source``, and return their settings."""
    if not source.has_words or text_encoder is None:
        raise InputError(
            f"{path} has no transcripts for a text encoder. Add the words file, or name no encoder."
        )
    encoder = text_encoder()

    def encoded(sentences: Iterator[Sentence]) -> Iterator[Sentence]:
        while batch := list(itertools.islice(sentences, _TEXT_BATCH)):
            states = iter(encoder([sentence.words for sentence in batch if sentence.words]))
            for sentence in batch:
                sentence.features.pop("text", None)
                if sentence.words:
                    sentence.features["text"] = next(states)
                yield sentence

    source.sentences = encoded(source.sentences)
    source.feature_sets = {**source.feature_sets, "text": "words"}
    source.widths.pop("text", None)
    return {"text": encoder.settings}


def _check_feature_sets(found: dict[str, str], wanted: dict[str, str] | None, path: Path) -> None:
    if wanted is not None and (lacking := [name for name in wanted.values() if name not in found.values()]):
        raise InputError(f"The run was trained on {some(lacking)} features, which {path} does not have.")
    if not found:
        raise InputError(
            f"{path} has no features. Add the GloVe, OpenFace or COVAREP file, or a text encoder."
        )
    if wanted is None and (lacking := [name for name in FEATURE_SETS if name not in found]):
        logger.warning(
            "%s has no %s features; going on with %s.", path, " or ".join(lacking), some(found.values())
        )


def _write(source: Source, writer: CorpusWriter, tally: Tally) -> np.ndarray:
    """Write the sentences, and return their sums for the voice embedding."""
    sums = np.zeros((len(source.table), voices.VOICE_TERMS))
    sentences = tracked(source.sentences, "Reading sentences", len(source.table))
    for row, (name, sentence) in enumerate(zip(source.table["id"], sentences, strict=True)):
        # Every form of the corpus marks a missing modality by zeros.
        present = {modality: steps for modality, steps in sentence.features.items() if steps.any()}
        writer.add(present, sentence.steps or None, name)
        if not present:
            tally.add("Sentences without words or features, kept with no input", name)
        for modality in source.feature_sets.keys() - present if present else ():
            tally.add(f"Sentences without {source.feature_sets[modality]}, kept and marked", name)
        if sentence.voice is not None:
            sums[row] = sentence.voice
    return sums


def _presence(table: pd.DataFrame, tally: Tally) -> np.ndarray | None:
    if EMOTIONS[0] not in table:
        return None
    scores = table[list(EMOTIONS)].to_numpy(np.float64)
    labelled = np.isfinite(scores).all(axis=1, keepdims=True)
    for name in table["id"][~labelled[:, 0]]:
        tally.add("Sentences without emotion scores", name)
    return np.where(labelled, scores > 0, np.nan).astype(np.float32)
