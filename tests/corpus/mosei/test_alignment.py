from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speakergraph.corpus.mosei import read_mosei
from speakergraph.corpus.mosei.alignment import mean_frames, members, overlaps, usable_frames
from speakergraph.corpus.mosei.sequences import open_sequences
from speakergraph.errors import InputError

# Times on a grid, nudged to either side of the tolerance: intervals touch, nest, coincide and run backwards.
times = st.builds(
    lambda tick, nudge: tick / 4 + nudge, st.integers(-2, 8), st.sampled_from([0, 0, 4e-6, -7e-6, 3e-5])
)
spans = st.lists(st.tuples(times, times), max_size=12).map(lambda rows: np.array(rows, float).reshape(-1, 2))


def slow_members(reference, intervals, eps=1e-5):
    by_start = sorted(range(len(intervals)), key=lambda row: intervals[row, 0])
    return [
        [
            row
            for row, (start, end) in zip(by_start, intervals[by_start], strict=True)
            if abs(b - a) >= eps
            and start < b + eps
            and end > a - eps
            and abs(min(end, b) - max(start, a)) > eps
        ]
        for a, b in reference
    ]


@settings(max_examples=200)
@given(spans, spans)
def test_overlaps_follow_the_sdk_rule(reference, intervals):
    assert [list(rows) for rows in members(overlaps(reference, intervals))] == slow_members(
        reference, intervals
    )


@given(spans, spans, st.integers(0, 1000))
def test_means_skip_unusable_frames_and_ignore_the_order_of_frames(reference, intervals, seed):
    rng = np.random.default_rng(seed)
    frames = rng.standard_normal((len(intervals), 3))
    spoilt = rng.random(frames.shape) < 0.3
    stored = np.where(spoilt, rng.choice([np.nan, -np.inf, np.inf, 1e300, -3.4e38], frames.shape), frames)
    expected = np.zeros((len(reference), 3))
    for word, rows in enumerate(slow_members(reference, intervals)):
        for column in range(3):
            good = [frames[row, column] for row in rows if not spoilt[row, column]]
            expected[word, column] = np.mean(good) if good else 0
    order = rng.permutation(len(frames))
    means = mean_frames(overlaps(reference, intervals[order]), usable_frames(stored[order]))
    np.testing.assert_allclose(means, expected, atol=1e-6)


def test_times_that_are_not_numbers_overlap_nothing():
    found = members(overlaps([[0, 2], [np.nan, 2], [0, np.nan]], [[0, np.nan], [np.nan, 1], [1, 3]]))
    assert [list(rows) for rows in found] == [[2], [], []]


def test_absurdly_many_overlaps_are_refused_before_memory_is_spent():
    everything = np.tile([0.0, 1.0], (100_000, 1))
    with pytest.raises(InputError, match="cannot be right"):
        overlaps(everything, everything)


def test_reading_equals_the_official_sdk(shared_data):
    """The SDK's output keeps pauses and OpenFace's first two columns, and drops the video without COVAREP."""
    corpus = read_mosei(shared_data / "mosei" / "alignment", folds=shared_data / "mosei" / "folds")
    expected = np.load(shared_data / "mosei" / "alignment" / "expected.npz")
    row_of = {name: row for row, name in enumerate(corpus.table["id"])}
    names = [key.split("/")[1] for key in expected if key.startswith("All Labels/")]
    assert len(names) == 9
    for name in names:
        spoken = expected[f"glove_vectors/{name}"].any(axis=1)
        for modality, root, first in [
            ("text", "glove_vectors", 0),
            ("visual", "OpenFace_2", 2),
            ("audio", "COVAREP", 0),
        ]:
            theirs = expected[f"{root}/{name}"][spoken, first:]
            np.testing.assert_allclose(corpus.steps(modality, row_of[name]), theirs, atol=1e-5, rtol=0)
        assert list(corpus.y[row_of[name]]) == list(expected[f"All Labels/{name}"][0, 1:] > 0)
    assert set(corpus.table.query("id not in @names")["note"]) == {"no audio"}


def test_words_of_all_real_mosi_sentences_equal_the_official_sdk(shared_data):
    folder = shared_data / "mosei" / "mosi"
    counts = {}
    with ExitStack() as stack:
        sequences = open_sequences(sorted(folder.glob("*.csd")), stack)
        for video in sequences["labels"].keys:
            words = sequences["words"].words(video)
            matrix = overlaps(sequences["labels"].intervals(video), sequences["words"].intervals(video))
            for index, rows in enumerate(members(matrix)):
                counts[f"{video}[{index}]"] = [len(rows), sum(words[rows] == "sp")]
    expected = pd.read_csv(folder / "expected_word_counts.csv", index_col="id").query("words > 0")
    assert (len(counts), len(expected)) == (2199, 2198)
    assert {name: count for name, count in counts.items() if count[0]} == expected.T.to_dict("list")
