import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from speakergraph.corpus.pooling import pool_steps, window_means, window_statistics


@given(st.integers(1, 60), st.integers(1, 60))
def test_pool_steps_matches_torch(count, steps):
    frames = np.random.default_rng(count).normal(size=(count, 3)).astype(np.float32)
    expected = torch.nn.functional.adaptive_avg_pool1d(torch.from_numpy(frames.T), steps).T
    np.testing.assert_allclose(pool_steps(frames, steps), expected, atol=1e-6)


@given(st.integers(1, 60), st.integers(1, 12))
def test_windows_match_a_loop(count, window):
    frames = np.random.default_rng(count).normal(20, 1, size=(count, 3)).astype(np.float32)
    steps = max(1, int(count / window + 0.5))
    parts = np.split(frames, window * np.arange(1, steps))
    expected = np.array([[*part.mean(0), *part.std(0)] for part in parts])
    np.testing.assert_allclose(window_statistics(frames, window), expected, atol=1e-4)
    np.testing.assert_allclose(window_means(frames, window), expected[:, :3], atol=1e-4)
