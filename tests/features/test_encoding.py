import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from speakergraph.audio.clip import Clip, as_clip
from speakergraph.errors import InputError
from speakergraph.features import cache, encoding
from speakergraph.features.encoding import encode_clips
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
    with pytest.raises(InputError, match=r"(?s)8 faults.*empty.*cut.*text.*gone.*not a file.*not after"):
        encode_clips([good, *bad, Clip(tmp_path), Clip(good.path, 0.5, 0.1)], [encoder])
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


def test_rows_in_any_order_cost_one_pass_over_their_recording(tmp_path, monkeypatch):
    paths = [
        write_wav(tmp_path / f"{n}.wav", np.repeat(np.arange(1, 5) + n, 8000) * np.tile([0.1, 0], 16_000))
        for n in (0, 4)
    ]
    passes, decode_spans = [], encoding.decode_spans
    monkeypatch.setattr(encoding, "decode_spans", lambda clips: passes.append(1) or decode_spans(clips))
    clips = [Clip(path, part / 2, part / 2 + 0.5) for part in (3, 0, 2) for path in paths]
    assert [peak for peak, _ in peaks(clips, Peak())] == [0.4, 0.8, 0.1, 0.5, 0.3, 0.7]
    assert len(passes) == 2


def test_audio_in_memory_leaves_no_trace(tmp_path):
    assert peaks([as_clip(sound() / sound().max() * level) for level in (0.5, 0.25)], Peak()) == [
        [0.5, 16_000],
        [0.25, 16_000],
    ]
    assert cache.usage() == (0, 0)


def test_the_cache_keeps_what_was_used_last_within_its_limit(tmp_path, monkeypatch):
    clips = [half(tmp_path / f"{level}.wav", level / 100) for level in range(1, 21)]
    peaks(clips[:10], encoder := Peak())
    monkeypatch.setenv("SPEAKERGRAPH_CACHE_GB", str(cache.usage()[1] * 1.2 / 1e9))
    for path in (tmp_path / "cache").rglob("*.safetensors"):
        os.utime(path, (1, 1))
    assert peaks([clips[0], *clips[10:15]], encoder)[-1] == [0.15, 16_000]
    assert cache.usage()[1] <= cache.limit()
    peaks([clips[0], *clips[10:15]], encoder)
    assert encoder.seen == 15
