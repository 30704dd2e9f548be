"""A file holds what a player plays, at the times that a player shows."""

from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from speakergraph.audio import decoding
from speakergraph.audio.checks import duration
from speakergraph.audio.clip import Clip, as_clip, as_clips
from speakergraph.audio.decoding import decode, decode_spans
from speakergraph.audio.files import media_files
from speakergraph.errors import InputError
from tests.features.samples import noise, sound, write_media, write_wav

SECONDS = 9
CODINGS = {
    "pcm.wav": ("pcm_s24le", 44_100),
    "ima.wav": ("adpcm_ima_wav", 16_000),
    "ms.wav": ("adpcm_ms", 22_050),
    "yamaha.wav": ("adpcm_yamaha", 16_000),
    "g722.wav": ("g722", 16_000),
    "mulaw.au": ("pcm_mulaw", 8_000),
    "a.aiff": ("pcm_s16be", 48_000),
    "a.flac": ("flac", 44_100),
    "a.mp3": ("libmp3lame", 44_100),
    "a.aac": ("aac", 32_000),
    "a.m4a": ("aac", 44_100),
    "alac.m4a": ("alac", 48_000),
    "a.webm": ("libopus", 48_000),
    "a.opus": ("libopus", 48_000),
    "a.mkv": ("aac", 44_100),
    "a.flv": ("libmp3lame", 22_050),
    "a.mpg": ("mp2", 44_100),
    "a.ts": ("ac3", 48_000),
    "a.avi": ("libmp3lame", 44_100),
    "a.wma": ("wmav2", 44_100),
}


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coded")
    paths = [
        write_media(folder / name, sound(SECONDS, rate)[None], rate, codec, "mono")
        for name, (codec, rate) in CODINGS.items()
    ]
    return {path.name: (path, decode(Clip(path))) for path in paths}


@pytest.mark.parametrize("name", CODINGS)
@settings(max_examples=4)
@given(
    st.lists(st.tuples(st.floats(0, SECONDS - 1), st.floats(0.1, 3)), min_size=1, max_size=3), st.booleans()
)
def test_any_span_is_that_span_of_the_whole(coded, name, spans, seeks):
    path, whole = coded[name]
    assert duration(Clip(path)) == pytest.approx(SECONDS, abs=0.15) == len(whole) / 16_000
    clips = [Clip(path, start, start + length) for start, length in sorted([*spans, (7.3, 1)])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_SHORTEST_SEEK_SECONDS", 2 if seeks else 30)
        for clip, together in zip(clips, decode_spans(clips), strict=True):
            expected = whole[round(clip.start * 16_000) : round(clip.end * 16_000)]
            # AAC draws some bands as noise, and draws afresh after a seek.
            tolerance = 0.01 if seeks and name == "a.m4a" else 1e-5
            np.testing.assert_allclose(decode(clip), expected, atol=tolerance)
            np.testing.assert_allclose(together.samples, expected, atol=tolerance)
            assert not together.is_damaged


def write_tracks(path, tracks, codec="flac", video_seconds=0, default=None):
    """Each track is a list of (start in seconds, samples)."""
    with av.open(str(path), "w") as container:
        streams = [container.add_stream(codec, rate=16_000, layout="mono") for _ in tracks]
        if default is not None:
            streams[default].disposition = av.stream.Disposition.default.value
        if video_seconds:
            video = container.add_stream("mpeg4", rate=5, width=16, height=16)
            for _ in range(5 * video_seconds):
                container.mux(video.encode(av.VideoFrame(16, 16, "yuv420p")))
            container.mux(video.encode(None))
        for stream, parts in zip(streams, tracks, strict=True):
            for start, samples in parts:
                frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
                frame.sample_rate, frame.time_base, frame.pts = 16_000, Fraction(1, 16_000), start * 16_000
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return path


def test_a_jump_in_the_times_is_silence(tmp_path):
    path = write_tracks(tmp_path / "gap.mkv", [[(0, sound(2)), (11, sound(2, pitch=300))]], "pcm_f32le")
    assert duration(Clip(path)) == pytest.approx(13, abs=0.01)
    np.testing.assert_array_equal(decode(Clip(path)), np.r_[sound(2), np.zeros(144_000), sound(2, pitch=300)])


def test_audio_that_starts_late_keeps_in_step_with_the_picture(tmp_path):
    path = write_tracks(tmp_path / "late.mp4", [[(3, sound(4))]], "aac", video_seconds=7)
    assert np.abs(decode(Clip(path, 0, 2.8))).max() == 0
    assert np.corrcoef(decode(Clip(path, 3, 5)), sound(2))[0, 1] > 0.98


def test_the_default_track_is_heard(tmp_path):
    path = write_tracks(tmp_path / "two.mkv", [[(0, sound(pitch=300))], [(0, sound())]], default=1)
    np.testing.assert_allclose(decode(Clip(path)), sound(), atol=1e-4)


def test_a_quiet_channel_is_heard_and_can_be_chosen(tmp_path):
    left, right = np.r_[sound(), 0 * sound()], np.r_[0 * sound(), sound(pitch=300) / 30]
    path = write_wav(tmp_path / "call.wav", np.stack([left, right], 1), subtype="FLOAT")
    np.testing.assert_allclose(decode(Clip(path)), (left + right) / 2, atol=1e-7)
    np.testing.assert_allclose(decode(Clip(path, 1, 2)), right[16_000:] / 2, atol=1e-7)
    np.testing.assert_array_equal(decode(Clip(path, channel=1)), right)
    with pytest.raises(InputError, match="no channel 2: it has 2, which are counted from 0"):
        decode(Clip(path, channel=2))


def test_joined_padded_and_stopped_files_are_read(tmp_path):
    mp3 = write_media(tmp_path / "a.mp3", sound(2), 16_000, "libmp3lame").read_bytes()
    aac = write_media(tmp_path / "a.aac", sound(2), 16_000, "aac").read_bytes()
    write_wav(tmp_path / "a.ogg", sound(2)), write_wav(tmp_path / "b.ogg", sound(2, pitch=300))
    ts = write_media(tmp_path / "a.ts", sound(2), 16_000, "aac").read_bytes()
    forms = {
        "joined.mp3": (mp3 + mp3, 4),
        "padded.mp3": (mp3 + bytes(2048), 2),
        "stopped.aac": (aac[:-50], 2),
        "chained.ogg": ((tmp_path / "a.ogg").read_bytes() + (tmp_path / "b.ogg").read_bytes(), 4),
        "tagged.ogg": ((tmp_path / "a.ogg").read_bytes() + b"TAG" + bytes(125), 2),
        "joined.ts": (ts + ts, 4),
    }
    for name, (content, seconds) in forms.items():
        (tmp_path / name).write_bytes(content)
        [(samples, is_damaged)] = decode_spans([Clip(tmp_path / name)])
        assert duration(Clip(tmp_path / name)) == pytest.approx(seconds, abs=0.3) == len(samples) / 16_000, (
            name
        )
        assert not is_damaged, name


def test_a_telephone_codecs_pauses_last_as_long_as_they_did(tmp_path):
    speech, pause = b"\x3c" + bytes(range(31)), b"\x7c"
    (tmp_path / "a.amr").write_bytes(b"#!AMR\n" + (speech * 50 + pause * 50) * 2)
    [(samples, is_damaged)] = decode_spans([Clip(tmp_path / "a.amr")])
    assert (len(samples), is_damaged) == (64_000, False)
    assert np.abs(samples[17_000:31_000]).max() < 1e-6 < np.abs(samples[33_000:47_000]).max()


@pytest.mark.parametrize("name", ["a.mp3", "a.m4a", "a.flac", "a.opus"])
@pytest.mark.parametrize("filler", [b"\0", b"\x55"])
def test_damage_costs_only_the_rows_that_it_falls_in(tmp_path, name, filler):
    path = write_media(tmp_path / name, noise(20 * 48_000), 48_000, CODINGS[name][0])
    content = path.read_bytes()
    middle, size = len(content) // 2, len(content) // 50
    path.write_bytes(content[:middle] + filler * size + content[middle + size :])
    assert duration(Clip(path)) == pytest.approx(20, abs=0.5)
    rows = decode_spans([Clip(path, 0, 5), Clip(path, 8, 12), Clip(path, 14, 19)])
    assert [(len(row.samples), row.is_damaged) for row in rows] == [(80_000, 0), (64_000, 1), (80_000, 0)]


def test_headers_that_promise_too_much_are_not_always_a_sign_of_damage(tmp_path):
    aiff = write_wav(tmp_path / "a.aiff", sound()).read_bytes()
    frames, data = aiff.index(b"COMM") + 10, aiff.index(b"SSND") + 4
    unknown = (0x7F000008).to_bytes(4)
    (tmp_path / "piped.aiff").write_bytes(
        aiff[:frames] + (0x3F800000).to_bytes(4) + aiff[frames + 4 : data] + unknown + aiff[data + 4 :]
    )
    flac = write_wav(tmp_path / "a.flac", sound()).read_bytes()
    (tmp_path / "excerpt.flac").write_bytes(flac[:22] + (160_000).to_bytes(4) + flac[26:])
    for name in ("piped.aiff", "excerpt.flac"):
        assert duration(Clip(tmp_path / name)) == 1
        np.testing.assert_allclose(decode(Clip(tmp_path / name)), sound(), atol=1e-4)


@pytest.mark.parametrize("form", ["NIST", "RF64", "W64", "AU", "CAF", "WAVEX"])
def test_half_a_file_is_named_as_truncated(tmp_path, form):
    path = write_wav(tmp_path / "half", sound(4), format=form)
    assert duration(Clip(path)) == 4
    path.write_bytes(path.read_bytes()[:64_000])
    with pytest.raises(InputError, match="truncated"):
        duration(Clip(path))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16", "int32"])
def test_samples_in_memory_are_heard_as_their_file_is(tmp_path, dtype):
    path = write_wav(tmp_path / "a.wav", np.stack([sound(rate=44_100), sound(rate=44_100) / 2], 1), 44_100)
    np.testing.assert_allclose(
        decode(as_clip(soundfile.read(path, dtype=dtype))), decode(Clip(path)), atol=1e-6
    )
    np.testing.assert_array_equal(decode(as_clip(sound())), sound())
    assert [len(as_clips(audio)) for audio in ((sound(), 8000), [sound(), path], (sound(), sound()))] == [
        1,
        2,
        2,
    ]


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ((np.zeros((2, 900)), 8000), r"\[n, channels\]"),
        (np.zeros(900, np.int64), "int64"),
        ((sound(), 16), "rate"),
    ],
)
def test_samples_in_another_form_are_refused(audio, message):
    with pytest.raises(InputError, match=message):
        decode(as_clip(audio))


def test_a_folders_files_are_read_or_listed(tmp_path, caplog):
    for name in ("in/a.3gpp", "in/b.MTS", "in/c.m4b", "in/d.weba", "in/e.xyz", "in/.hidden.wav", "out/f.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in/link").symlink_to(tmp_path / "out")
    (tmp_path / "out/loop").symlink_to(tmp_path / "in")
    assert [path.stem for path in media_files(tmp_path / "in")] == list("abcdf")
    assert "e.xyz" in caplog.text


def test_real_faulty_files(shared_data):
    media = shared_data.parent / "faults/media"
    lengths = {"dtx.amr": 2.86, "gap.webm": 33, "late.mp4": 9, "shorten.sph": 1.87, "stream-copy.flac": 1.02}
    assert {name: round(len(decode(Clip(media / name))) / 16_000, 2) for name in lengths} == pytest.approx(
        lengths, abs=0.03
    )
    rows = [decode(Clip(media / name, 27, 29)) for name in ("gap.webm", "filled.flac")]
    assert np.std(rows[0]) == pytest.approx(np.std(rows[1]), rel=0.1)
