"""One EM pass of a diagonal mixture against scikit-learn's, and on CUDA where there is a device."""

from functools import partial

import numpy as np
import torch
from sklearn.mixture import GaussianMixture

from benchmarks.timing import BLAS_REST, Row, against_peer, race
from speakergraph.speaker.mixture import Mixture

WIDTH = 32


def run(quick: bool) -> list[Row]:
    components, count = (64, 2_000) if quick else (1024, 50_000)
    frames = np.random.default_rng(0).standard_normal((count, WIDTH), np.float32)
    start = (
        np.full(components, 1 / components, np.float32),
        frames[:components],
        np.ones_like(frames[:components]),
    )
    peer = GaussianMixture(components, covariance_type="diag")

    def peer_pass(dtype: str) -> None:
        # Its public fit adds a second E step, which would flatter us.
        peer.weights_, peer.means_, peer.precisions_cholesky_, x = (
            part.astype(dtype) for part in (*start, frames)
        )
        peer._m_step(x, peer._e_step(x)[1])

    def our_pass(device: str) -> None:
        mixture = Mixture(*(torch.tensor(part, dtype=torch.float64, device=device) for part in start))
        mixture.em_step(frames, torch.tensor(1e-3, device=device))

    devices, dtypes = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"], ["float32", "float64"]
    contenders = {
        name: partial(our_pass if name in devices else peer_pass, name) for name in devices + dtypes
    }
    seconds = race(contenders, rounds=1 if quick else 5, rest=BLAS_REST)
    case = f"EM pass, {components:,} Gaussians, {count:,} frames of {WIDTH}, float32 products"
    return [
        against_peer(f"{case}, {device}", f"scikit-learn in {dtype}", seconds[device], seconds[dtype])
        for device in devices
        for dtype in dtypes
    ]
