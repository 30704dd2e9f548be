"""A media file's sound track, through FFmpeg, at the times that a player shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from speakergraph.audio.clip import Clip
from speakergraph.errors import InputError

RATES = range(4_000, 768_001)
# These store a time with each packet. In any other format, the time is the count of samples.
_TIMED_FORMATS = frozenset(
    {"asf", "flac", "flv", "matroska", "mov", "mpeg", "mpegts", "mxf", "nut", "ogg", "rm", "wtv"}
)
_GAPLESS_FORMATS = ("flac", "ogg")  # a jump in their times is audio that was lost
_SPLICEABLE_FORMATS = ("flac", "mpeg", "mpegts", "ogg")  # joined end to end, each part keeps its own clock
_JITTER, _LONGEST_OVERLAP, _LONGEST_SPLICED_GAP, _LONGEST_GAP = 0.04, 0.5, 10.0, 6 * 3600.0
_PACKED_TYPES = {"u8": np.uint8, "s16": np.int16, "s32": np.int32, "flt": np.float32, "dbl": np.float64}
_TAGS = (b"ID3", b"TAG", b"APETAGEX")
_PAUSE_PACKET_BYTES = 8  # telephone codecs mark a pause by tiny packets, which FFmpeg does not decode
_PADDING_PACKETS = 2  # so many bad packets at the end are padding, or a recorder that was stopped
_BLOCK_SAMPLES = 2**17
_OPTIONS = {"protocol_whitelist": "file"}  # a playlist must not send FFmpeg to the network
# Left to itself, FFmpeg takes ten times as long over a WAV clip, in search of DTS that poses as PCM.
_WAV_OPTIONS = _OPTIONS | {"max_probe_packets": "0"}
_LONG_WAV_BYTES, _LONG_WAV_OPTIONS = 2**21, _OPTIONS | {"max_size": "65536"}  # fewer, larger packets


class Block(NamedTuple):
    """Float32 ``[n, channels]`` from sample ``first`` on. ``is_lost`` marks silence in place of damage."""

    first: int
    samples: np.ndarray
    is_lost: bool = False


class Track:
    """The sound track that a player would choose, of an open file."""

    def __init__(self, clip: Clip, container: Any) -> None:
        import av

        self.clip, self.container, self.format = clip, container, container.format.name.split(",")[0]
        if self.format in ("concat", "hls", "dash"):  # its content does not identify its audio
            raise InputError(f"{clip} is a playlist. Give the recordings that it lists.")
        streams = [stream for stream in container.streams.audio if stream.codec_context]
        if not streams:
            raise InputError(f"{clip} has no audio track. Give a recording with sound.")
        self.stream = max(streams, key=lambda stream: av.stream.Disposition.default in stream.disposition)
        self.rate, self.channels = self.stream.codec_context.sample_rate, self.stream.codec_context.channels
        if not self.channels:
            raise InputError(f"{clip} is not audio, or is empty. Copy it again, or convert it to WAV.")
        check_rate(clip, self.rate)
        self.tick = float(self.stream.time_base)
        self._is_timed = self.format in _TIMED_FORMATS
        self._origin: float | None = None

    @property
    def seeks_exactly(self) -> bool:
        """Whether a packet's own time gives its very sample. Elsewhere it is rounded, or a guess."""
        is_pcm = self.stream.codec_context.name.startswith("pcm_") and not self._is_timed
        return self.stream.time_base * self.rate == 1 and (is_pcm or self.format in ("flac", "mov"))

    def place(self, pts: int | None, reached: int) -> int:
        """The sample at which a packet or frame plays, given the sample that those before it reached."""
        if pts is None or (self._origin is not None and not self._is_timed):
            return reached
        time = pts * self.tick
        if self._origin is None:  # a player's clock starts with the picture or the sound, whichever is first
            pictures = self.container.streams.video if self._is_timed else ()
            starts = [
                float(s.start_time * s.time_base)
                for s in pictures
                if s.start_time is not None and s.average_rate
            ]
            self._origin = min([time, *starts])
        gap = time - self._origin - reached / self.rate
        if gap < -_LONGEST_OVERLAP or (
            gap > _LONGEST_SPLICED_GAP and self.format in _SPLICEABLE_FORMATS and reached
        ):
            self._origin += gap
            return reached
        if gap > _LONGEST_GAP:
            raise InputError(
                f"{self.clip} has times that jump by {gap / 3600:,.0f} hours. Convert it to WAV."
            )
        return reached if abs(gap) < _JITTER and reached else reached + round(gap * self.rate)

    def blocks(self, start: float = 0.0) -> Iterator[Block]:
        """The samples, with silence in every gap. They begin at or before ``start`` seconds."""
        pending: list[np.ndarray] = []
        first = reached = 0
        for position, samples in self._pieces(start):
            if pending and (position != reached or samples is None or reached - first >= _BLOCK_SAMPLES):
                yield Block(first, _as_float(np.concatenate(pending)))
                pending = []
            if start and self.seeks_exactly and not reached:
                reached = max(position, 0)
            for gap in range(reached, position, _BLOCK_SAMPLES):
                silence = np.zeros((min(_BLOCK_SAMPLES, position - gap), self.channels), np.float32)
                yield Block(gap, silence, samples is None)
            reached = max(reached, position)
            if samples is not None:
                first = first if pending else reached
                pending.append(samples[reached - position :])
                reached += len(pending[-1])
        if pending:
            yield Block(first, _as_float(np.concatenate(pending)))
        elif not reached:
            raise InputError(f"{self.clip} is damaged: none of its audio can be decoded. Copy it again.")

    def _pieces(self, start: float) -> Iterator[tuple[int, np.ndarray | None]]:
        """Each frame's position and samples; or the position up to which audio is lost, and None."""
        import av

        reached, missing, bad_packets, form = 0, 0, 0, None
        convert: Any = None
        if seeks := start > 0 and self.seeks_exactly:
            self.place(next(self.container.decode(self.stream)).pts, 0)
            self.container.seek(int(((self._origin or 0) + start) / self.tick), stream=self.stream)
        for packet in self.container.demux(self.stream):
            bad_packets += bool(reached) and self.follows_junk(packet)
            try:
                frames = packet.decode()
            except av.FFmpegError:
                frames, missing = [], missing + self.samples_in(packet)
                bad_packets += packet.size > _PAUSE_PACKET_BYTES and not _is_tag(packet)
            for frame in frames:
                if seeks and frame.pts is not None:
                    reached, seeks = round((frame.pts * self.tick - (self._origin or 0)) * self.rate), False
                position = self.place(frame.pts, reached + missing)
                if bad_packets or (position > reached and self.format in _GAPLESS_FORMATS):
                    position = max(position, reached + 1)  # a sample of silence to carry the mark
                    yield position, None
                reached, missing, bad_packets = position, 0, 0
                if form != (form := (frame.format.name, frame.layout.nb_channels, frame.sample_rate)):
                    convert = self._converter(frame, is_first=convert is None)
                for samples in convert(frame):
                    yield reached, samples
                    reached += len(samples)
        if reached and missing and bad_packets > _PADDING_PACKETS:
            yield reached + missing, None
        elif reached and missing and not bad_packets:  # it ends in a pause
            yield reached + missing, np.zeros((0, self.channels), np.float32)

    def samples_in(self, packet: Any) -> int:
        """A packet's length. Where two Ogg streams are chained, FFmpeg gives one of many hours."""
        seconds = (packet.duration or 0) * self.tick
        return round(seconds * self.rate) if 0 < seconds < _LONGEST_GAP else 0

    def follows_junk(self, packet: Any) -> bool:
        """Whether an MP3 packet begins with the remains of lost frames, which the decoder skips unasked."""
        return (
            self.format == "mp3" and packet.size > 0 and memoryview(packet)[0] != 0xFF and not _is_tag(packet)
        )

    def _converter(self, frame: Any, is_first: bool) -> Any:
        """A function from frames of this form to arrays ``[n, channels]``."""
        import av

        channels = self.channels

        def view(piece: Any, kind: Any) -> np.ndarray:
            return np.frombuffer(piece.planes[0], kind, piece.samples * channels).reshape(-1, channels)

        kind = _PACKED_TYPES.get(frame.format.packed.name)
        is_as_declared = (frame.layout.nb_channels, frame.sample_rate) == (channels, self.rate)
        if is_first and kind and is_as_declared and (channels == 1 or frame.format.is_packed):
            return lambda frame: [view(frame, kind)]
        layout = None if frame.layout.nb_channels == channels else f"{channels}c"
        resampler = av.AudioResampler(format="flt", layout=layout, rate=self.rate)
        return lambda frame: [view(piece, np.float32) for piece in resampler.resample(frame)]


def _is_tag(packet: Any) -> bool:
    return bytes(packet).lstrip(b"\0").startswith(_TAGS)


def _as_float(samples: np.ndarray) -> np.ndarray:
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    full_scale = np.float32(2 ** (8 * samples.itemsize - 1))
    return samples.astype(np.float32) / full_scale - np.float32(samples.dtype.kind == "u")


def check_rate(clip: Clip, rate: int) -> None:
    if rate not in RATES:
        raise InputError(f"{clip} has a sample rate of {rate} Hz. Resample it to between 4 and 768 kHz.")


@contextmanager
def open_track(clip: Clip) -> Iterator[Track]:
    """Open a clip's file. Whatever is wrong with it, now or while it is read, is an :class:`InputError`."""
    import av

    try:
        if not clip.path.is_file():
            raise InputError(
                f"{clip} {'is not a file' if clip.path.exists() else 'does not exist'}. Check the path."
            )
        if not (size := clip.path.stat().st_size):
            raise InputError(f"{clip} is empty. Copy or record it again.")
        options = _OPTIONS
        if clip.path.suffix.lower() == ".wav":
            options = _WAV_OPTIONS if size < _LONG_WAV_BYTES else _LONG_WAV_OPTIONS
        with av.open(
            str(clip.path.absolute()), container_options=options, metadata_errors="ignore"
        ) as container:
            yield Track(clip, container)
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, PermissionError) or not isinstance(error, av.FFmpegError):
            raise InputError(f"{clip} cannot be read ({error.strerror}). Check the path.") from error
        raise InputError(
            f"{clip} is not audio, or is truncated or damaged ({error.strerror}). "
            "Copy it again, or convert it to WAV."
        ) from error
