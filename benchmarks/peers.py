"""MMSA's models, loaded from its installed package (``pip install --no-deps mmsa==2.2.1``)."""

import importlib.metadata
import importlib.util
from types import SimpleNamespace

import torch


def mmsa_model(
    name: str, widths: dict[str, int], hidden: dict[str, int], classes: int, device: str = "cpu"
) -> torch.nn.Module:
    """Build ``MFN`` or ``Graph_MFN`` with the layer sizes of ours, and no dropout."""
    # The model's file stands alone; importing the package would need all of MMSA's requirements.
    path = importlib.metadata.distribution("mmsa").locate_file(f"MMSA/models/singleTask/{name}.py")
    spec = importlib.util.spec_from_file_location(name, str(path))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    layers = {"NN": 128, "NN1": 128, "NN2": 128, "gamma1": 32, "gamma2": 32, "out": 128}
    settings = SimpleNamespace(
        feature_dims=list(widths.values()),
        hidden_dims=list(hidden.values()),
        memsize=128,
        inner_node_dim=128,
        windowsize=2,
        num_classes=classes,
        train_mode="classification",
        device=device,
        **{f"{layer}Config": {"shapes": width, "drop": 0.0} for layer, width in layers.items()},
    )
    return getattr(module, name)(settings).to(device)
