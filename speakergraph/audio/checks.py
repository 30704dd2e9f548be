"""What can be known of a clip without decoding it: its file's length, and whether it is whole."""

import os
import struct
from pathlib import Path
from typing import Any

from speakergraph.audio.clip import Clip
from speakergraph.audio.container import Track, check_rate, open_track
from speakergraph.errors import InputError
from speakergraph.limits import MAX_CLIP_SECONDS

END_SLACK_SECONDS = 2.0  # annotations often run a little past the end of their recording
_TRUNCATION_SECONDS = 0.25
_TRUNCATION_BYTES = 1024
_UNKNOWN_BYTES = 0x7E000000  # a program that writes to a pipe puts a length from here up in the header
_DECLARE_THEIR_LENGTH = ("aiff", "au", "flac", "flv", "matroska", "mov", "nistsphere", "wav")
# By a file's first bytes: where its chunks begin, the struct format of their headers, and their alignment.
_CHUNKS = {
    b"RIFF": (12, "<4sI", 2),
    b"RIFX": (12, ">4sI", 2),
    b"riff": (40, "<4s12xQ", 8),
    b"caff": (8, ">4sq", 1),
}
_LONGEST_OGG_PAGE = 65_307


def duration(clip: Clip) -> float:
    """The seconds that the clip's whole recording plays for.

    Raises:
        InputError: The file is missing, empty, truncated or not audio.
    """
    if clip.waveform:
        check_rate(clip, clip.waveform.rate)
        return len(clip.waveform.samples) / clip.waveform.rate
    with open_track(clip) as track:
        reached, ends, last, has_junk = 0, {}, None, False
        index = track.stream.index
        for packet in track.container.demux():
            if packet.pts is not None:
                ends[packet.stream_index] = packet.pts + (packet.duration or 0)
            if packet.stream_index == index and packet.size:
                has_junk |= last is not None and track.follows_junk(packet)
                reached, last = track.place(packet.pts, reached), packet
                reached += track.samples_in(packet)
        if last is None:
            raise InputError(f"{clip} is empty: it has a header and no samples. Copy or record it again.")
        if reached and not has_junk and (shortfall := _shortfall(track, ends, last)):
            raise InputError(f"{clip} is truncated: {shortfall}. Copy it again.")
    if not reached:  # its packets do not say how long they are
        with open_track(clip) as track:
            reached = sum(len(block.samples) for block in track.blocks())
    return reached / track.rate


def _shortfall(track: Track, ends: dict[int, int], last_packet: Any) -> str | None:
    """How the file falls short of what its header promises, if it does."""
    if track.format == "ogg":
        return "it ends in the middle of a page" if _ends_inside_a_page(track.clip.path) else None
    if track.format in ("caf", "w64", "wav") and (shortfall := _data_chunk_shortfall(track.clip.path)):
        return shortfall
    streams, declared = track.container.streams, (track.container.duration or 0) / 1e6
    held = max((float(end * streams[index].time_base) for index, end in ends.items()), default=declared)
    # Other lengths are guesses from the bit rate. So is an MP3's, without a LAME header and its delay.
    is_declared = track.format in _DECLARE_THEIR_LENGTH or (track.format == "mp3" and track.stream.start_time)
    is_piped = (
        track.format in ("aiff", "au", "wav")
        and declared * (track.stream.bit_rate or 0) / 8 >= _UNKNOWN_BYTES
    )
    if not is_declared or is_piped or held >= declared - _TRUNCATION_SECONDS:
        return None
    if track.format == "flac" and _decodes(track, last_packet):  # an excerpt keeps its original's header
        return None
    return f"it has {held:.1f} of {declared:.1f} s"


def _decodes(track: Track, packet: Any) -> bool:
    import av

    track.stream.codec_context.options = {"err_detect": "crccheck+explode"}
    try:
        return bool(packet.decode())
    except av.FFmpegError:
        return False


def _data_chunk_shortfall(path: Path) -> str | None:
    """FFmpeg takes such a file for a shorter recording, if it is shorter than its header says."""
    with path.open("rb") as file:
        if (magic := file.read(4)) not in _CHUNKS:
            return None
        first, layout, alignment = _CHUNKS[magic]
        file.seek(first)
        while len(header := file.read(struct.calcsize(layout))) == struct.calcsize(layout):
            name, size = struct.unpack(layout, header)
            size = max(size - len(header) * (magic == b"riff"), 0)  # Wave64 counts the header too
            if name == b"data":
                held = path.stat().st_size - file.tell()
                is_short = held + _TRUNCATION_BYTES < size < _UNKNOWN_BYTES
                return f"it has {held:,} of {size:,} bytes" if is_short else None
            file.seek(size + -size % alignment, os.SEEK_CUR)
    return None


def _ends_inside_a_page(path: Path) -> bool:
    """Voice recorders often leave out the end-of-stream bit, so only half a page shows that Ogg was cut."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _LONGEST_OGG_PAGE))
        _, found, page = file.read().rpartition(b"OggS\0")
    return bool(found) and (len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]]))


def check_span(clip: Clip, seconds: float) -> None:
    """Refuse a clip that does not lie in its recording of ``seconds``, or is over the limit on length."""
    start, end = max(clip.start or 0.0, 0.0), seconds if clip.end is None else clip.end
    if clip.end is not None and clip.end <= start:
        raise InputError(f"{clip}: end ({clip.end:g}) is not after start ({start:g}). Correct the times.")
    if start >= seconds > 0 or end > seconds + END_SLACK_SECONDS:
        name, time = ("start", start) if start >= seconds else ("end", end)
        raise InputError(
            f"{clip} lasts {seconds:.2f} s, but {name} is {time:g}. Give times in seconds into the file, "
            f"or call the column {name}_ms."
        )
    if min(end, seconds) - start > MAX_CLIP_SECONDS:
        raise InputError(
            f"{clip} is over the limit of {MAX_CLIP_SECONDS // 60} minutes for one utterance. "
            "Cut it into rows with start and end, or give the file itself to predict, which cuts it up."
        )
