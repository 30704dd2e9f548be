"""Starts the processes that share training or prediction."""

import logging
import sys

import torch

from speakergraph.errors import InputError


def launch(device: torch.device, devices: int, nodes: int) -> torch.device:
    """Run this program once for each of ``devices`` on each of ``nodes``, and return this one's device."""
    if min(devices, nodes) < 1:
        raise InputError(f"`devices` and `nodes` must be 1 or more, but are {devices} and {nodes}.")
    if devices * nodes == 1:
        return device
    if hasattr(sys, "ps1") or not hasattr(sys.modules["__main__"], "__file__"):
        raise InputError(
            "With several `devices` the program is started again for each, which a notebook or an "
            "interactive session cannot be. Put these calls in a script, or use one device."
        )
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment

    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    # Left to itself, Lightning would take the tasks of a surrounding SLURM job for our processes.
    plugins = None if torch.distributed.is_torchelastic_launched() else LightningEnvironment()
    fabric = Fabric(
        accelerator=device.type, strategy="ddp", devices=devices, num_nodes=nodes, plugins=plugins
    )
    fabric.launch()
    return fabric.device
