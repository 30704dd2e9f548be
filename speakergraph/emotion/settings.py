"""The models and the two presets."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from speakergraph.corpus.corpus import Corpus
from speakergraph.errors import InputError
from speakergraph.nn.amfn import AMFN
from speakergraph.nn.graph_mfn import GraphMFN
from speakergraph.nn.lf_lstm import LFLSTM
from speakergraph.nn.mfn import MFN
from speakergraph.nn.pamfn import PAMFN
from speakergraph.nn.sagmn import SaGMN
from speakergraph.nn.utterance_model import UtteranceModel

MODELS: dict[str, type[UtteranceModel]] = {
    "lf-lstm": LFLSTM,
    "mfn": MFN,
    "graph-mfn": GraphMFN,
    "amfn": AMFN,
    "p-amfn": PAMFN,
    "sagmn": SaGMN,
}


@dataclass(frozen=True)
class Settings:
    """All that decides a run, besides its corpus. The defaults are the ``default`` preset.

    Attributes:
        model: One of :data:`MODELS`.
        seed: Fixes the first weights, the batches and the dropout.
        hidden_channels: LSTM widths by modality; any other modality gets 128.
        layers: Keyword arguments of the model, of which it takes those that it has.
        model_per_emotion: Whether to train a binary model for each emotion.
        linear_path: Whether a linear discriminant on the mean features joins one-of-many logits.
        k: How many utterances each listens to.
        between_speakers: Whether other speakers make up what a speaker's own utterances lack of ``k``.
        epochs: The most epochs. By default from 4 to 40: enough for 800 updates, or up to four times that
            for features under 384 wide.
        patience: Stop after this many epochs with no better valid UAR.
        batch_size: Utterances per update, over all devices.
        optimizer: ``"AdamW"`` or ``"Adamax"``.
        learning_rate: The peak rate.
        anneal: Whether the rate warms up and then falls along a cosine.
        weight_decay: The optimiser's.
        mixup: The largest share of another utterance that training blends into each.
        modality_dropout: The chance that training hides a modality of an utterance which has several.
    """

    model: str = "sagmn"
    seed: int = 0
    hidden_channels: Mapping[str, int] = field(default_factory=dict)
    layers: Mapping[str, Any] = field(
        default_factory=lambda: {
            "graph_channels": 64,
            "memory_channels": 64,
            "head_channels": [128],
            "dropout": 0.3,
        }
    )
    model_per_emotion: bool = False
    linear_path: bool = True
    k: int = 48
    between_speakers: bool = True
    epochs: int | None = None
    patience: int = 20
    batch_size: int = 64
    optimizer: str = "AdamW"
    learning_rate: float = 2e-3
    anneal: bool = True
    weight_decay: float = 0.05
    mixup: float = 0.5
    modality_dropout: float = 0.1


PRESETS = {
    "default": Settings(),
    "paper": Settings(
        hidden_channels={"text": 128, "visual": 256, "audio": 64},
        layers={
            "graph_channels": 256,
            "memory_channels": 128,
            "head_channels": [128, 64],
            "adjacency": "dot",
            "root": False,
            "speaker_gate": False,
        },
        model_per_emotion=True,
        linear_path=False,
        k=0,
        epochs=200,
        patience=200,
        optimizer="Adamax",
        learning_rate=1e-4,
        anneal=False,
        weight_decay=0.0,
        mixup=0.0,
        modality_dropout=0.0,
    ),
}


def choose_settings(model: str, preset: str, changes: Mapping[str, Any]) -> Settings:
    """Return the preset for ``model`` with the ``changes`` that are not None. ``layers`` are merged."""
    for kind, name, known in (("model", model, MODELS), ("preset", preset, PRESETS)):
        if name not in known:
            raise InputError(f"There is no {kind} '{name}'. Choose one of {', '.join(known)}.")
    given = {name: value for name, value in changes.items() if value is not None}
    given["layers"] = {**PRESETS[preset].layers, **given.get("layers", {})}
    settings = replace(PRESETS[preset], model=model, **given)
    for name, least in {"seed": 0, "k": 0, "epochs": 1, "batch_size": 1}.items():
        if given.get(name, least) < least:
            raise InputError(f"{name} must be {least} or more, but is {given[name]}.")
    return settings


def not_applicable(model: str, corpus: Corpus) -> str | None:
    """Say why ``model`` cannot be trained on ``corpus``, if it cannot."""
    if model == "p-amfn" and corpus.voice is None:
        return "it needs voice embeddings, and this corpus has no audio"
    if model == "graph-mfn" and len(corpus.features) < 2:
        return "its graph joins modalities, and this corpus has only one"
    return None
