"""Running encoders over clips: each clip is checked first, decoded once, and cached by its content."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import check_span, decode, duration, is_silent
from speakergraph.errors import InputError, refuse
from speakergraph.features.cache import FeatureCache
from speakergraph.progress import tracked
from speakergraph.storage import file_digest

logger = logging.getLogger(__name__)

_BATCH_SAMPLES = 60 * SAMPLE_RATE
_BATCH_CLIPS = 64
_SILENCE = np.zeros(0, np.float32)  # what is cached for a silent clip


class AudioEncoder(Protocol):
    """Turns mono 16 kHz clips into one array each, whatever else is in the batch."""

    @property
    def settings(self) -> dict[str, Any]:
        """All that the output depends on, as JSON. It is the key in the cache."""

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]: ...


def encode_clips(
    clips: Sequence[Clip], encoders: Sequence[AudioEncoder], faults: Sequence[str] = ()
) -> Iterator[list[np.ndarray] | None]:
    """Yield, for each clip in order, one array for each encoder, or None if the clip is silent.

    Every file is checked before this function returns, and all faults are raised together. Damage that
    only decoding shows is raised at the end, when the sound clips have been cached.

    Args:
        clips: The clips.
        encoders: The encoders. They never see a silent clip.
        faults: What the caller has found wrong with the same input, to go in the same list.
    """
    caches = [FeatureCache(encoder.settings) for encoder in encoders]
    digests: dict[Path, str] = {}
    stamps: dict[Path, tuple[int, int] | None] = {}
    seconds: dict[Path, float] = {}
    contents, found = [], list(faults)
    for clip in tracked(clips, "Checking audio"):
        if clip.path not in stamps:
            stamps[clip.path] = _stamp(clip.path)
            if stamps[clip.path]:
                with suppress(OSError):  # duration() names the cause
                    digests[clip.path] = file_digest(clip.path)
        contents.append([digests.get(clip.path), clip.start, clip.end])
        if not all(cache.has(contents[-1]) for cache in caches):
            try:
                if clip.path not in seconds:
                    seconds[clip.path] = duration(clip)
                check_span(clip, seconds[clip.path])
            except InputError as error:
                found.append(str(error))
    refuse(found)
    if len(seconds) > 100:
        logger.info("Extracting features from %s files.", f"{len(seconds):,}")

    def read(clip: Clip) -> np.ndarray:
        samples = decode(clip)
        if _stamp(clip.path) != stamps[clip.path]:  # or its features would be cached under its old content
            raise InputError(
                f"{clip} changed while the features were being extracted. Run the command again."
            )
        return samples

    return _encode(clips, contents, read, encoders, caches)


def _stamp(path: Path) -> tuple[int, int] | None:
    """A file's size and time of change, or None if it is not a file."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return status.st_size, status.st_mtime_ns
    return None


def _encode(
    clips: Sequence[Clip],
    contents: list[Any],
    read: Callable[[Clip], np.ndarray],
    encoders: Sequence[AudioEncoder],
    caches: list[FeatureCache],
) -> Iterator[list[np.ndarray] | None]:
    faults: list[str] = []
    batch: list[tuple[Any, np.ndarray, list[Any]]] = []
    for number, (clip, content) in enumerate(zip(tracked(clips, "Encoding audio"), contents, strict=True), 1):
        results = [cache.get(content) for cache in caches]
        try:
            batch.append((content, read(clip) if any(r is None for r in results) else _SILENCE, results))
        except InputError as error:
            faults.append(str(error))
        full = len(batch) >= _BATCH_CLIPS or sum(len(samples) for _, samples, _ in batch) >= _BATCH_SAMPLES
        if full or number == len(clips):
            _fill(batch, encoders, caches)
            if not faults:
                yield from (results if results[0].size else None for _, _, results in batch)
            batch = []
    refuse(faults)


def _fill(
    batch: list[tuple[Any, np.ndarray, list[Any]]],
    encoders: Sequence[AudioEncoder],
    caches: list[FeatureCache],
) -> None:
    """Compute and cache the results that are None."""
    silent = [is_silent(samples) for _, samples, _ in batch]
    for slot, (encoder, cache) in enumerate(zip(encoders, caches, strict=True)):
        wanted = [row for row, (_, _, results) in enumerate(batch) if results[slot] is None]
        audible = [row for row in wanted if not silent[row]]
        encoded = (
            dict(zip(audible, encoder([batch[row][1] for row in audible]), strict=True)) if audible else {}
        )
        for row in wanted:
            content, _, results = batch[row]
            results[slot] = encoded.get(row, _SILENCE)
            cache.put(content, results[slot])
