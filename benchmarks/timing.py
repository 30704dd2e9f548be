"""Interleaved timing, so that a busy moment of the machine falls on every contender alike."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

Row = dict[str, Any]
# numpy's BLAS threads spin on after a call, and would take a core from whoever comes next.
BLAS_REST = 0.2


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 5, warm_up: int = 1, rest: float = 0.0
) -> dict[str, float]:
    """Return each contender's median seconds over ``rounds`` turns taken in rotation, ``rest`` s apart."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warm_up + rounds):
        for name, work in contenders.items():
            time.sleep(rest)
            began = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - began)
    return {name: statistics.median(times[warm_up:]) for name, times in seconds.items()}


def against_peer(case: str, peer: str, ours: float, theirs: float) -> Row:
    """One row of results: our seconds, the peer's, and how many times as fast we are."""
    return {"case": case, "peer": peer, "ours_s": ours, "peer_s": theirs, "speedup": theirs / ours}


def mean_by_case(rows: Iterable[Row]) -> list[Row]:
    """The mean over seeds of each case's figures, and the deviation of its first figure."""
    cases = pd.DataFrame(rows).groupby("case", sort=False)
    return cases.mean().assign(deviation=cases.std().iloc[:, 0].fillna(0.0)).reset_index().to_dict("records")
