import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from speakergraph.errors import InputError
from speakergraph.features import cache
from speakergraph.features.encoding import Clip, encode_clips
from tests.features.samples import sound, write_wav


class Peak:
    def __init__(self, gain=1):
        self.settings, self.seen = {"gain": gain}, 0

    def __call__(self, clips):
        self.seen += len(clips)
        return [np.array([clip.max() * self.settings["gain"], len(clip)]) for clip in clips]


@pytest.fixture(autouse=True)
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path / "cache"))


def peaks(clips, encoder):
    return [result and result[0].round(2).tolist() for result in encode_clips(clips, [encoder])]


def half(path, level=0.5):
    return Clip(write_wav(path, sound() / sound().max() * level))


def test_the_cache_goes_by_content_span_and_settings(tmp_path):
    clip, encoder = half(tmp_path / "a.wav"), Peak()
    assert (
        peaks([clip], encoder)
        == peaks([Clip(shutil.copy(clip.path, tmp_path / "b.wav"))], encoder)
        == [[0.5, 16_000]]
    )
    assert encoder.seen == 1
    assert peaks([clip], Peak(2)) == [[1, 16_000]]
    assert peaks([Clip(clip.path, 0, 0.5)], encoder)[0][1] == 8_000
    before = clip.path.stat()
    half(clip.path, 0.25)
    os.utime(clip.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert peaks([clip], encoder) == [[0.25, 16_000]]


def test_a_file_that_changes_meanwhile_is_not_cached_under_its_old_content(tmp_path):
    results = encode_clips([half(tmp_path / "a.wav")], [Peak()])
    write_wav(tmp_path / "a.wav", sound(0.5))
    with pytest.raises(InputError, match="changed while"):
        list(results)
    assert peaks([half(tmp_path / "a.wav")], Peak()) == [[0.5, 16_000]]


def test_order_holds_across_batches_silence_and_partial_hits(tmp_path):
    clips = [half(tmp_path / f"{level}.wav", level / 100) for level in range(80)]
    first, second = Peak(), Peak(2)
    peaks(clips[::3], first)
    results = list(encode_clips(clips, [first, second]))
    assert results[0] is None
    assert [(round(a[0] * 100), round(b[0] * 50)) for a, b in results[1:]] == [(n, n) for n in range(1, 80)]
    assert first.seen == second.seen == 79


def test_all_bad_files_are_listed_before_any_work(tmp_path):
    good, encoder = half(tmp_path / "good.wav"), Peak()
    (tmp_path / "empty.wav").touch()
    (tmp_path / "cut.wav").write_bytes(good.path.read_bytes()[:9000])
    (tmp_path / "text.wav").write_text("hello")
    bad = [Clip(tmp_path / f"{name}.wav") for name in ("empty", "cut", "text", "gone", "x" * 300, "nul\0")]
    with pytest.raises(
        InputError, match=r"(?s)9 faults.*earlier.*empty.*cut.*text.*gone.*not a file.*not after"
    ):
        encode_clips([good, *bad, Clip(tmp_path), Clip(good.path, 0.5, 0.1)], [encoder], ["earlier"])
    assert encoder.seen == 0


def test_damage_that_only_decoding_shows_costs_no_other_clip(tmp_path):
    soundfile.write(tmp_path / "nan.wav", sound() * np.nan, 16_000, subtype="FLOAT")
    good, encoder = half(tmp_path / "good.wav"), Peak()
    with pytest.raises(InputError, match=r"nan\.wav"):
        peaks([Clip(tmp_path / "nan.wav"), good], encoder)
    assert (peaks([good], encoder), encoder.seen) == ([[0.5, 16_000]], 1)


def test_a_damaged_entry_is_made_again(tmp_path):
    clip = half(tmp_path / "a.wav")
    peaks([clip], Peak())
    [entry] = (tmp_path / "cache").rglob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-16] + bytes(16))
    assert peaks([clip], Peak()) == [[0.5, 16_000]]


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert peaks([half(tmp_path / "a.wav")], Peak()) == [[0.5, 16_000]]
    assert "not being cached" in caplog.text


def test_writers_share_the_cache_while_it_is_cleared(tmp_path):
    clips = [half(tmp_path / f"{level}.wav", level / 100) for level in range(1, 30)]
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(peaks, clips, Peak()) for _ in range(3)]
        while not all(job.done() for job in jobs):
            cache.clear()
    assert [job.result() for job in jobs] == [[[level / 100, 16_000] for level in range(1, 30)]] * 3
