from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakergraph.audio import pauses
from tests.features.samples import noise

segments = partial(pauses.segments, speech=False)


def recording(*seconds, floor=0.01):
    """Pauses and sounds in turn, beginning with a pause."""
    gains = np.repeat(np.resize([floor, 1], len(seconds)), [round(part * 16_000) for part in seconds])
    return (noise(len(gains)) * gains).astype(np.float32)


@pytest.mark.parametrize("floor", [0, 0.01, 0.2])
@pytest.mark.parametrize("level", [1, 0.02])
def test_cuts_fall_in_the_pauses_at_any_level(floor, level):
    samples = recording(1, 3, 0.1, 2, 1, 4, 0.4, 0.3, 2, 2, 1, floor=floor) * level
    np.testing.assert_allclose(segments([samples]), [(0.8, 6.3), (6.9, 12), (13.6, 16)], atol=0.03)


def test_unbroken_sound_is_cut_where_it_is_quietest():
    [first, second] = segments([recording(0, 6, 0.2, 8)])
    assert (first[0], second[1]) == (0, 14.2)
    assert 6 < first[1] == second[0] < 6.2


def test_utterances_end_with_their_speaker_and_share_the_pauses_within_a_turn():
    speaker = np.repeat([0, -1, 0, 1, -1, 0], [100, 50, 100, 100, 50, 100])
    found = pauses.utterances(speaker, np.zeros(len(speaker)), held=60)
    assert found == [(0, 2.5, 0), (2.5, 5, 0), (5, 7.2, 1), (7.8, 10, 0)]


def test_silence_is_covered_so_that_it_is_marked():
    assert segments([np.zeros(25 * 16_000, np.float32)]) == [(0, 10), (10, 20), (20, 25)]


@given(st.lists(st.floats(0.1, 12), min_size=2, max_size=7), st.integers(1, 9))
def test_segments_are_ordered_bounded_and_hold_all_the_sound(seconds, blocks):
    samples = recording(*seconds)
    spans = segments(np.array_split(samples, blocks))
    assert spans == segments([samples])
    assert (np.diff(np.ravel(spans)) >= 0).all()
    assert all(0 < end - start <= 10.001 for start, end in spans)
    covered = sum(
        np.square(samples[round(start * 16_000) : round(end * 16_000)]).sum() for start, end in spans
    )
    assert covered > 0.8 * np.square(samples).sum()
