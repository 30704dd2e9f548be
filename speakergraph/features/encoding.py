"""Running encoders over clips: each recording is checked first, decoded once, and cached by its content."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from speakergraph.audio.checks import check_span, duration
from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.audio.decoding import Decoded, decode_spans
from speakergraph.audio.level import is_silent
from speakergraph.errors import InputError, refuse
from speakergraph.features.cache import FeatureCache
from speakergraph.progress import tracked
from speakergraph.storage import file_digest

if TYPE_CHECKING:
    from speakergraph.audio.augmentation import Augmentation

logger = logging.getLogger(__name__)

UNREADABLE, NO_SPEECH = "unreadable", "no speech"
_BATCH_SAMPLES = 60 * SAMPLE_RATE
_BATCH_CLIPS = 64


class AudioEncoder(Protocol):
    """Turns mono 16 kHz clips into one array each, whatever else is in the batch.

    Where clips are cut to their speech, one that has a ``margin`` gets that many more samples a side.
    """

    @property
    def settings(self) -> dict[str, Any]:
        """All that the output depends on, as JSON. It is the key in the cache."""

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]: ...


class Encoded(NamedTuple):
    """One array for each encoder, or None for a clip that has none; and what the clip lacks, if anything."""

    arrays: list[np.ndarray] | None
    note: str = ""


def speech_margin(front_end: Mapping[str, Any]) -> float | None:
    """The seconds that a front end hears round a clip's speech, or None if it hears the whole clip."""
    return front_end["speech"]["margin"] if "speech" in front_end else None


class Encoding:
    """Clips on their way through encoders, which never see a silent one. Audio in memory is never cached.

    Args:
        clips: The clips.
        encoders: The encoders.
        margin: With a number, they hear only each clip's speech and that many seconds round it, and never a
            clip without any. An encoder may have a wider ``margin`` of its own, in samples.
        augmentation: Puts each clip in its one of ``scenes`` first.

    Attributes:
        faults: What is wrong with each clip that cannot be read, by its position. Files are checked at once;
            :meth:`run` adds whatever only decoding shows.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        encoders: Sequence[AudioEncoder],
        margin: float | None = None,
        augmentation: "Augmentation | None" = None,
        scenes: Sequence[int] = (),
    ) -> None:
        self.clips, self.encoders = clips, encoders
        self.speech, self.augmentation, self.scenes = margin is not None, augmentation, scenes
        self._margins = [
            max(round((margin or 0) * SAMPLE_RATE), getattr(encoder, "margin", 0)) for encoder in encoders
        ]
        self.faults: dict[int, str] = {}
        self._caches = [
            FeatureCache([encoder.settings, self.speech and samples, augmentation and augmentation.settings])
            for encoder, samples in zip(encoders, self._margins, strict=True)
        ]
        self._uncached: dict[tuple[int, int], dict[str, np.ndarray]] = {}
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._keys: list[list[Any] | None] = []
        self._pending: list[int] = []
        digests: dict[Path, str] = {}
        seconds: dict[object, float] = {}
        for row, clip in enumerate(tracked(clips, "Checking audio")):
            if not clip.waveform and clip.path not in self._stamps:
                self._stamps[clip.path] = _stamp(clip.path)
                with suppress(OSError):  # duration() names the cause
                    digests |= {clip.path: file_digest(clip.path)} if self._stamps[clip.path] else {}
            is_file = not clip.waveform and clip.path in digests
            place = [clip.start, clip.end, clip.channel, *scenes[row : row + 1]]
            self._keys.append([digests[clip.path], *place] if is_file else None)
            if not is_file or not all(cache.has(self._keys[row]) for cache in self._caches):
                try:
                    if (recording := clip.waveform or clip.path) not in seconds:
                        seconds[recording] = duration(clip)
                    check_span(clip, seconds[recording])
                    self._pending.append(row)
                except InputError as error:
                    self.faults[row] = str(error)

    def run(self) -> None:
        """Encode the clips that are not in the cache."""
        if len(self._pending) > 100:
            logger.info("Extracting features from %s clips.", f"{len(self._pending):,}")
        pending, self._pending = self._pending, []
        self._encode(tracked(self._decoded(pending), "Encoding audio", len(pending)))

    def __iter__(self) -> Iterator[Encoded]:
        """Each clip's result, in order."""
        self.run()
        for row in range(len(self.clips)):
            entries = [self._entry(row, slot) for slot in range(len(self.encoders))]
            if row not in self.faults and not all(entries):  # evicted, cleared or damaged meanwhile
                self._encode(self._decoded([row]), afresh=True)
                entries = [self._entry(row, slot) for slot in range(len(self.encoders))]
            if row == len(self.clips) - 1:
                for cache in self._caches:
                    cache.settle()
            if row in self.faults:
                yield Encoded(None, f"{UNREADABLE}: {self.faults[row]}")
            elif "features" not in entries[0]:
                yield Encoded(None, "silent" if entries[0]["silent"] else NO_SPEECH)
            else:
                yield Encoded(
                    [entry["features"] for entry in entries], "damaged audio" * int(entries[0]["damaged"])
                )

    def lacks_speech(self) -> np.ndarray:
        """After :meth:`run`, whether each clip has sound but no speech. It uses no result up."""
        entries = (
            self._uncached.get((row, 0)) or self._caches[0].get(key) or {}
            for row, key in enumerate(self._keys)
        )
        return np.array([not entry.get("silent", True) for entry in entries], bool)

    def _entry(self, row: int, slot: int) -> dict[str, np.ndarray]:
        return self._uncached.pop((row, slot), None) or self._caches[slot].get(self._keys[row]) or {}

    def _decoded(self, rows: Sequence[int]) -> Iterator[tuple[int, Decoded]]:
        """One pass over each recording serves all its rows."""
        rows_of = defaultdict(list)
        for row in rows:
            rows_of[self.clips[row].waveform or self.clips[row].path, self.clips[row].channel].append(row)
        for left in rows_of.values():
            left.sort(key=lambda row: self.clips[row].start or 0, reverse=True)
            try:
                for decoded in decode_spans([self.clips[row] for row in reversed(left)]):
                    clip = self.clips[left[-1]]
                    if not clip.waveform and _stamp(clip.path) != self._stamps[clip.path]:
                        raise InputError(f"{clip} changed while it was being read. Run the command again.")
                    yield left.pop(), decoded
            except InputError as error:
                self.faults |= dict.fromkeys(left, str(error))

    def _encode(self, clips: Iterable[tuple[int, Decoded]], afresh: bool = False) -> None:
        for batch in _batches(clips):
            spans = self._spans({row: decoded.samples for row, decoded in batch.items()})
            for slot, (encoder, cache) in enumerate(zip(self.encoders, self._caches, strict=True)):
                rows = [row for row in batch if afresh or not cache.has(self._keys[row])]
                heard = [row for row in spans if row in rows]
                audible = [
                    self._treated(row, batch[row].samples, spans[row], self._margins[slot]) for row in heard
                ]
                arrays = encoder(audible) if heard else []
                features = dict(zip(heard, arrays, strict=True))
                for row in rows:
                    entry = {"damaged": np.array(batch[row].is_damaged)}
                    entry |= (
                        {"features": features[row]}
                        if row in features
                        else {"silent": np.array(is_silent(batch[row].samples))}
                    )
                    if not (self._keys[row] and cache.put(self._keys[row], entry)) or afresh:
                        self._uncached[row, slot] = entry

    def _spans(self, clips: dict[int, np.ndarray]) -> dict[int, slice]:
        """What there is to hear in each clip, if anything."""
        from speakergraph.audio.detection import find_speech

        whole = (None if is_silent(samples) else slice(None) for samples in clips.values())
        spans = zip(clips, find_speech(list(clips.values())) if self.speech else whole, strict=True)
        return {row: span for row, span in spans if span}

    def _treated(self, row: int, samples: np.ndarray, span: slice, margin: int) -> np.ndarray:
        if self.speech and margin:  # digital silence is left out, so that padding changes nothing
            first = max(span.start - margin, 0)
            sounding = np.flatnonzero(samples[first : span.stop + margin])
            span = slice(first + sounding[0], first + sounding[-1] + 1)
        return self.augmentation(samples, span, self.scenes[row]) if self.augmentation else samples[span]


def encode_clips(
    clips: Sequence[Clip], encoders: Sequence[AudioEncoder]
) -> Iterator[list[np.ndarray] | None]:
    """Yield, for each clip in order, one array for each encoder, or None if the clip is silent.

    Every file is checked before this function returns, and all faults are raised together. Damage that
    only decoding shows is raised when the sound clips have been cached.
    """
    encoding = Encoding(clips, encoders)
    refuse(list(encoding.faults.values()))

    def results() -> Iterator[list[np.ndarray] | None]:
        encoding.run()
        for encoded in encoding:
            refuse(list(encoding.faults.values()))
            yield encoded.arrays

    return results()


def _stamp(path: Path) -> tuple[int, int] | None:
    """A file's size and time of change, or None if it is not a file."""
    with suppress(OSError):
        if path.is_file():
            status = path.stat()
            return status.st_size, status.st_mtime_ns
    return None


def _batches(clips: Iterable[tuple[int, Decoded]]) -> Iterator[dict[int, Decoded]]:
    batch: dict[int, Decoded] = {}
    for row, decoded in clips:
        batch[row] = decoded
        if len(batch) >= _BATCH_CLIPS or sum(len(clip.samples) for clip in batch.values()) >= _BATCH_SAMPLES:
            yield batch
            batch = {}
    if batch:
        yield batch
