import struct

import numpy as np
import pytest
import soundfile

from speakergraph.audio.checks import check_span, duration
from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import decode
from speakergraph.audio.level import is_silent, levelled
from speakergraph.errors import InputError
from tests.features.samples import noise, sound, write_media, write_wav

LOSSY = {"a.mp3": "libmp3lame", "a.m4a": "aac", "a.mp4": "aac", "a.flv": "libmp3lame", "a.webm": "libopus"}


def error_of(found, expected):
    """The relative error at the best small shift, since some containers keep the encoder's delay."""
    middle = expected[1000:-1000]
    shift = np.correlate(found[: len(middle) + 2000], middle).argmax()
    return np.std(found[shift : shift + len(middle)] - middle) / np.std(middle)


@pytest.mark.parametrize("rate", [8_000, 16_000, 22_050, 44_100, 96_000])
@pytest.mark.parametrize(
    ("subtype", "tolerance"), [("PCM_U8", 0.015), ("PCM_16", 1e-3), ("PCM_24", 1e-3), ("FLOAT", 1e-3)]
)
def test_any_rate_depth_and_channel_count(tmp_path, rate, subtype, tolerance):
    stereo = np.stack([sound(rate=rate) * 1.5, sound(rate=rate) * 0.5], axis=1)
    samples = decode(Clip(write_wav(tmp_path / "é a.WAV", stereo, rate, subtype=subtype)))
    assert (samples.shape, samples.dtype) == ((16_000,), np.float32)
    np.testing.assert_allclose(samples[200:-200], sound()[200:-200], atol=tolerance)


def test_lossless_copies_are_identical(tmp_path):
    integers = (sound() * 32767).astype(np.int16)
    content = write_wav(tmp_path / "a.wav", integers).read_bytes()
    extra = b"LIST" + struct.pack("<I", 4) + b"INFO" + b"JUNK" + struct.pack("<I", 6) + bytes(6)
    chunked = (
        b"RIFF" + struct.pack("<I", len(content) + len(extra) - 8) + content[8:36] + extra + content[36:]
    )
    (tmp_path / "chunks.wav").write_bytes(chunked)
    (tmp_path / "piped.wav").write_bytes(
        content[:4] + b"\xff" * 4 + content[8:40] + b"\xff" * 4 + content[44:]
    )
    (tmp_path / "misnamed.mp3").write_bytes(content)
    (tmp_path / "unfinished.wav").write_bytes(content[:40] + bytes(4) + content[44:])
    write_wav(tmp_path / "one microphone.wav", np.stack([0 * integers, integers], axis=1))
    write_wav(tmp_path / "opposed.wav", np.stack([integers, -integers], axis=1))
    for name in ("a.flac", "a.aiff"):
        write_wav(tmp_path / name, np.stack([integers, integers], axis=1))
    flac = (tmp_path / "a.flac").read_bytes()
    (tmp_path / "piped.flac").write_bytes(flac[:22] + bytes(4) + flac[26:])
    write_media(tmp_path / "a.mkv", integers / np.float32(32768), 16_000, "pcm_s16le")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(decode(Clip(path)), integers / 32768, err_msg=path.name)


@pytest.mark.parametrize("name", [*LOSSY, "a.ogg"])
def test_lossy_files_whole_and_in_part(tmp_path, name):
    rate = 48_000 if name == "a.webm" else 44_100
    if name in LOSSY:
        write_media(tmp_path / name, sound(4, rate), rate, LOSSY[name])
    else:
        write_wav(tmp_path / name, sound(4, rate), rate)
    whole, part = decode(Clip(tmp_path / name)), decode(Clip(tmp_path / name, 2.5, 3.25))
    assert duration(Clip(tmp_path / name)) == pytest.approx(4, abs=0.1)
    assert error_of(whole, sound(4)) < 0.15
    assert len(part) == 12_000
    # FLV and WebM give times in milliseconds.
    assert error_of(part, whole[40_000:52_000]) < 0.15
    if name not in ("a.flv", "a.webm"):
        np.testing.assert_allclose(part[200:-200], whole[40_200:51_800], atol=0.01)


def test_surround_sound_with_speech_in_one_channel(tmp_path):
    channels = np.zeros((8, 48_000), np.float32)
    channels[2] = sound(1, 48_000)
    samples = decode(Clip(write_media(tmp_path / "a.mp4", channels, 48_000, "aac", layout="7.1")))
    assert error_of(samples, sound()) < 0.15


def test_a_variable_rate_mp3_without_a_header_is_read_to_its_end(tmp_path):
    samples = np.concatenate([noise(16_000), np.zeros(64_000, np.float32), sound()])
    soundfile.write(tmp_path / "a.mp3", samples, 16_000, bitrate_mode="VARIABLE", compression_level=0.1)
    content = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(content[content.index(b"\xff\xf3", 200) :])
    assert duration(Clip(tmp_path / "a.mp3")) == pytest.approx(6, abs=0.2)
    assert len(decode(Clip(tmp_path / "a.mp3"))) >= len(samples)


@pytest.mark.parametrize("name", [*LOSSY, "a.wav", "a.flac", "a.ogg", "a.aiff"])
def test_a_truncated_file_is_found_without_decoding(tmp_path, name):
    path, samples = tmp_path / name, noise(4 * 48_000)
    write_media(path, samples, 48_000, LOSSY[name]) if name in LOSSY else write_wav(path, samples, 48_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=rf"{name}.*truncated"):
        duration(Clip(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "is not audio"),
        (b"RIFF\x00\x00", "is not audio"),
        (b"ffconcat version 1.0\nfile good.wav\n", "is a playlist"),
    ],
)
def test_files_that_are_not_audio(tmp_path, content, message):
    write_wav(tmp_path / "good.wav")
    if content is not None:
        (tmp_path / "a.wav").write_bytes(content)
    for read in (duration, decode):
        with pytest.raises(InputError, match=rf"m.csv, row 2: .*a.wav {message}"):
            read(Clip(tmp_path / "a.wav", origin="m.csv, row 2"))


@pytest.mark.parametrize(
    ("samples", "rate", "message"),
    [
        (sound() * np.nan, 16_000, "NaN"),
        (sound() * 32767, 16_000, "Scale"),
        (sound(), 1, "rate"),
        ([], 16_000, "empty"),
    ],
)
def test_samples_that_make_no_sense(tmp_path, samples, rate, message):
    clip = Clip(write_wav(tmp_path / "a.wav", samples, rate, subtype="FLOAT"))
    with pytest.raises(InputError, match=message):
        duration(clip), decode(clip)


def test_spans(tmp_path):
    path = write_wav(tmp_path / "a.wav", subtype="FLOAT")
    np.testing.assert_array_equal(decode(Clip(path, -0.5, 0.25)), sound()[:4000])
    np.testing.assert_array_equal(decode(Clip(path, 0.5, 1.5)), sound()[8000:])
    for span, message in {(0.5, 0.2): "not after", (1, None): "start is 1", (0, 900): "end is 900"}.items():
        with pytest.raises(InputError, match=message):
            check_span(Clip(path, *span), 1.0)
    check_span(Clip(path, 3000, 3600), 7200.0)
    with pytest.raises(InputError, match="limit of 30 minutes"):
        check_span(Clip(path), 7200.0)


def test_silence_is_a_flat_line_or_dither_but_not_quiet_speech():
    dither = np.random.default_rng(0).integers(-1, 2, 8000) / 32768
    assert all(map(is_silent, [np.zeros(8000), np.full(8000, 0.1), dither, sound()[:100]]))
    assert not is_silent(sound() / 300)


def test_the_level_of_a_clip_is_that_of_its_sound():
    padded = levelled(np.concatenate([np.zeros(64_000, np.float32), noise(16_000) / 7]), 0.1)
    assert padded[64_000:].std() == pytest.approx(0.1, rel=0.02)


def test_real_originals(shared_data):
    samples = shared_data / "samples"
    assert is_silent(decode(Clip(samples / "1076_MTI_SAD_XX.wav")))
    for copy in ("1001_DFA_ANG_XX.flv", "1002_DFA_HAP_XX.mp3"):
        lossy, original = decode(Clip(samples / copy)), decode(Clip((samples / copy).with_suffix(".wav")))
        assert len(lossy) == pytest.approx(len(original), rel=0.05)
        assert error_of(lossy * (original.std() / lossy.std()), original) < 0.35  # their levels differ
