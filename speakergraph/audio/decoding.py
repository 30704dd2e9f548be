"""Decoding any audio or video file to mono 16 kHz samples."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from speakergraph.audio.clip import SAMPLE_RATE, Clip
from speakergraph.errors import InputError
from speakergraph.limits import MAX_CLIP_SECONDS

MEDIA_SUFFIXES = frozenset(
    ".3gp .aac .aif .aiff .amr .au .avi .caf .flac .flv .m4a .m4v .mka .mkv .mov .mp3 .mp4 .mpeg .mpg "  # noqa: SIM905
    ".oga .ogg .ogv .opus .sph .w64 .wav .webm .wma .wmv".split()
)
END_SLACK_SECONDS = 2.0  # annotations often run a little past the end of their recording

# MP3 goes to FFmpeg: libsndfile guesses the length of one with no Xing header, and stops reading there.
_SOUNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"OggS", b"FORM", b"NIST", b"caff", b".snd")
_RATES = range(4_000, 768_001)
_BLOCK_SAMPLES = 2**20
_SILENT_SWING = 5e-4  # about -72 dB of full scale: dither, and no more
_SHORTEST_SOUND = 400  # one analysis frame
_LOUDEST_SAMPLE = 100.0
_DEAD_CHANNEL = 0.01  # of the loudest one's power
_TRUNCATION_SECONDS = 0.25
_UNKNOWN_LENGTH = 0x7FFF0000  # programs that write WAV to a pipe put a number from here up in the header

Blocks = Iterator[tuple[int, np.ndarray]]


class _UnreadableError(Exception):
    """A fault of a file, as the words that follow its name."""


def is_silent(samples: np.ndarray) -> bool:
    """Whether there is nothing to hear: a flat line, or less than 25 ms."""
    return len(samples) < _SHORTEST_SOUND or float(np.ptp(samples)) < _SILENT_SWING


def levelled(samples: np.ndarray, level: float) -> np.ndarray:
    """Scale a clip so that its sound has the RMS ``level``, whatever the microphone's gain.

    Each 20 ms counts by its own power, so pauses and a longer silent lead-in change nothing.
    """
    size = min(len(samples), SAMPLE_RATE // 50)
    power = samples[: len(samples) // size * size].reshape(-1, size).var(axis=1).astype(float)
    return samples * np.float32(level / np.sqrt(power @ power / power.sum())) if power.any() else samples


def duration(clip: Clip) -> float:
    """The seconds of audio in the clip's whole file, found without decoding it.

    Raises:
        InputError: The file is missing, empty, truncated or not audio.
    """
    with _naming(clip):
        if file := _open_soundfile(clip.path):
            with file:
                return _soundfile_duration(file)
        return _container_duration(clip.path)


def check_span(clip: Clip, seconds: float) -> None:
    """Refuse a clip that does not lie in its file of ``seconds``, or is over the limit on length."""
    start, end = max(clip.start or 0.0, 0.0), seconds if clip.end is None else clip.end
    if clip.end is not None and clip.end <= start:
        raise InputError(f"{clip}: end ({clip.end:g}) is not after start ({start:g}). Correct the times.")
    if start >= seconds or end > seconds + END_SLACK_SECONDS:
        name, time = ("start", start) if start >= seconds else ("end", end)
        raise InputError(
            f"{clip} lasts {seconds:.2f} s, but {name} is {time:g}. Give times in seconds into the file."
        )
    if min(end, seconds) - start > MAX_CLIP_SECONDS:
        raise _too_long(clip)


def _too_long(clip: Clip) -> InputError:
    return InputError(
        f"{clip} is over the limit of {MAX_CLIP_SECONDS // 60} minutes for one utterance. "
        "Cut it into rows with start and end, or give the file itself to predict, which cuts it at pauses."
    )


def decode(clip: Clip) -> np.ndarray:
    """The clip as float32 mono samples at 16 kHz. A ``start`` below 0 is taken as 0."""
    blocks, count = [np.zeros(0, np.float32)], 0
    for block in stream(clip):
        blocks.append(block)
        count += len(block)
        if count > (MAX_CLIP_SECONDS + 1) * SAMPLE_RATE:
            raise _too_long(clip)
    return np.concatenate(blocks)


def stream(clip: Clip) -> Iterator[np.ndarray]:
    """Like :func:`decode`, in blocks, for a clip of any length."""
    start = max(clip.start or 0.0, 0.0)
    with _naming(clip):
        file = _open_soundfile(clip.path)
        blocks = (
            _soundfile_blocks(file, start, clip.end)
            if file
            else _container_blocks(clip.path, start, clip.end)
        )
        resampler = None
        for rate, block in blocks:
            _check_rate(rate)
            if not np.abs(block).max(initial=0) <= _LOUDEST_SAMPLE:
                raise _UnreadableError(
                    "has samples that are NaN or far outside -1 to 1. Scale them, and save it again."
                )
            mono = _mix(block)
            if rate != SAMPLE_RATE:
                resampler = resampler or soxr.ResampleStream(rate, SAMPLE_RATE, 1)
                mono = resampler.resample_chunk(mono)
            yield mono
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _mix(block: np.ndarray) -> np.ndarray:
    """The mean of ``[samples, channels]``, but not over dead channels, nor where the channels cancel."""
    channels = np.ascontiguousarray(block.T)
    if len(channels) == 1 or not len(block):
        return channels[0]
    power = channels.var(axis=1)
    mix = channels[power >= _DEAD_CHANNEL * power.max()].mean(axis=0)
    return mix if mix.var() >= _DEAD_CHANNEL * power.max() else channels[power.argmax()]


@contextmanager
def _naming(clip: Clip) -> Iterator[None]:
    try:
        yield
    except _UnreadableError as error:
        raise InputError(f"{clip} {error}") from error
    except soundfile.LibsndfileError as error:
        raise InputError(f"{clip} is truncated or damaged ({error.error_string}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"{clip} cannot be read ({error.strerror}). Check the path.") from error


def _check_rate(rate: int) -> None:
    if rate not in _RATES:
        raise _UnreadableError(f"has a sample rate of {rate} Hz. Resample it to between 4 and 768 kHz.")


def _open_soundfile(path: Path) -> soundfile.SoundFile | None:
    """The open file, or None if it is one for FFmpeg."""
    if not path.is_file():
        raise _UnreadableError(f"{'is not a file' if path.exists() else 'does not exist'}. Check the path.")
    with path.open("rb") as file:
        magic = file.read(4)
    if not magic:
        raise _UnreadableError("is empty. Copy or record it again.")
    if magic not in _SOUNDFILE_MAGIC:
        return None
    try:
        sound = soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path))
    except (soundfile.LibsndfileError, TypeError):  # the TypeError is for a name that ends in .raw
        return None
    if not 0 < sound.frames < 2**62:  # it was written to a pipe, so its header has no length
        sound.close()
        return None
    return sound


def _soundfile_duration(file: soundfile.SoundFile) -> float:
    _check_rate(file.samplerate)
    # libsndfile opens a truncated file as a shorter one, and says so only in its log.
    cut = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info)
    if cut and int(cut[2]) + 1024 < int(cut[1]) < _UNKNOWN_LENGTH:
        raise _UnreadableError(
            f"is truncated: it has {int(cut[2]):,} of {int(cut[1]):,} bytes. Copy it again."
        )
    # Voice recorders often leave out the end-of-stream bit, so only half a page shows that a file was cut.
    if file.format == "OGG" and "Junk after the last page" in file.extra_info:
        raise _UnreadableError("is truncated: it ends in the middle of a page. Copy it again.")
    if file.format == "FLAC":  # the length comes from the header, so see that the end is there
        file.seek(file.frames - 1)
        file.read(1)
    return file.frames / file.samplerate


def _soundfile_blocks(file: soundfile.SoundFile, start: float, end: float | None) -> Blocks:
    with file:
        _soundfile_duration(file)
        first = min(round(start * file.samplerate), file.frames)
        left = (file.frames if end is None else min(round(end * file.samplerate), file.frames)) - first
        if file.seekable():
            file.seek(first)
        else:
            file.read(first, "float32")
        while left > 0:
            block = file.read(min(left, _BLOCK_SAMPLES // file.channels), "float32", always_2d=True)
            if not len(block):
                raise _UnreadableError("is truncated: it ends before its header says. Copy it again.")
            left -= len(block)
            yield file.samplerate, block


@contextmanager
def _open_container(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the container and its audio stream."""
    import av

    try:
        # A playlist must not send FFmpeg to the network.
        options = {"protocol_whitelist": "file"}
        with av.open(str(path.absolute()), container_options=options, metadata_errors="ignore") as container:
            if not container.streams.audio or container.streams.audio[0].codec_context is None:
                raise _UnreadableError("has no audio track. Give a recording with sound.")
            if container.format.name in ("concat", "hls", "dash"):  # its content does not identify its audio
                raise _UnreadableError("is a playlist. Give the recordings that it lists.")
            yield container, container.streams.audio[0]
    except av.FFmpegError as error:
        raise _UnreadableError(
            f"is not audio, or is truncated or damaged ({error.strerror}). "
            "Copy it again, or convert it to WAV."
        ) from error


def _container_duration(path: Path) -> float:
    with _open_container(path) as (container, audio):
        ends: dict[int, int] = {}
        for packet in container.demux():
            if packet.pts is not None:
                ends[packet.stream_index] = max(
                    ends.get(packet.stream_index, 0), packet.pts + (packet.duration or 0)
                )
        if not ends.get(audio.index):
            raise _UnreadableError("is empty: it has a header and no samples. Copy or record it again.")
        _check_rate(audio.codec_context.sample_rate)
        reached = max(float(end * container.streams[index].time_base) for index, end in ends.items())
        declared = (container.duration or 0) / 1e6
        # Other lengths are guesses from the bit rate. So is an MP3's, without a LAME header and its delay.
        name = container.format.name
        exact = name.startswith(("mov", "matroska", "flv")) or (name == "mp3" and audio.start_time)
        if exact and reached < declared - _TRUNCATION_SECONDS:
            raise _UnreadableError(f"is truncated: it has {reached:.1f} of {declared:.1f} s. Copy it again.")
        return float((ends[audio.index] - (audio.start_time or 0)) * audio.time_base)


def _container_blocks(path: Path, start: float, end: float | None) -> Blocks:
    import av

    with _open_container(path) as (container, audio):
        origin = audio.start_time or 0
        position = 0
        if seeks := start > 1:  # begin a second early, as a codec's frames lean on the ones before
            container.seek(origin + int((start - 1) / audio.time_base), stream=audio)
        rate = audio.codec_context.sample_rate
        _check_rate(rate)
        first, stop = round(start * rate), np.inf if end is None else round(end * rate)
        pending: list[np.ndarray] = []
        converter, form = None, None
        for frame in container.decode(audio):
            if seeks:
                position, seeks = round(((frame.pts or origin) - origin) * audio.time_base * rate), False
            changed = form != (form := (frame.format.name, frame.layout.nb_channels, frame.sample_rate))
            if pending and (changed or len(pending) >= 1024):
                yield rate, np.concatenate(pending)
                pending = []
            if changed:  # to float32, with the channels interleaved
                converter = None if form == ("fltp", 1, rate) else av.AudioResampler(format="flt", rate=rate)
            for piece in converter.resample(frame) if converter else [frame]:
                plane: Any = piece.planes[0]
                block = np.frombuffer(plane, np.float32, piece.samples * form[1]).reshape(-1, form[1])
                pending.append(
                    block[max(first - position, 0) : int(max(min(stop - position, len(block)), 0))]
                )
                position += len(block)
            if position >= stop:
                break
        if pending:
            yield rate, np.concatenate(pending)
