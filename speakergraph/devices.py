"""Where the work runs."""

import os

import torch

from speakergraph.errors import InputError


def choose_device(name: str | None) -> torch.device:
    """The device that the user named, or else a GPU if there is one. Each process takes its own."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and torch.cuda.device_count() > 1 and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (
        kind == "cuda" and (index or "0") in map(str, range(torch.cuda.device_count()))
    ):
        raise InputError(
            f"There is no device '{name}' here, among cpu and {torch.cuda.device_count()} CUDA GPUs."
        )
    return torch.device(name)


def is_first_process() -> bool:
    """Whether this is the only process, or the one of several that writes the results."""
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK"))
