"""The models and the two presets."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from speakergraph.corpus.corpus import Corpus
from speakergraph.errors import InputError
from speakergraph.nn.adjacency import ADJACENCIES
from speakergraph.nn.amfn import AMFN
from speakergraph.nn.graph_mfn import GraphMFN
from speakergraph.nn.lf_lstm import LFLSTM
from speakergraph.nn.mfn import MFN
from speakergraph.nn.pamfn import PAMFN
from speakergraph.nn.sagmn import SaGMN
from speakergraph.nn.utterance_model import DEFAULT_HIDDEN_CHANNELS, UtteranceModel

MODELS: dict[str, type[UtteranceModel]] = {
    "lf-lstm": LFLSTM,
    "mfn": MFN,
    "graph-mfn": GraphMFN,
    "amfn": AMFN,
    "p-amfn": PAMFN,
    "sagmn": SaGMN,
}
OPTIMIZERS = {"adamw": "AdamW", "adamax": "Adamax"}

# What a value must be, in words and as a test.
Rule = tuple[str, Callable[[Any], bool]]


def _whole(least: int) -> Rule:
    return f"{least} or more, and whole", lambda value: isinstance(value, Integral) and int(value) >= least


def _between(least: float, limit: float) -> Rule:
    words = f"{least} or more" + f", and under {limit}" * (limit < math.inf)
    return words, lambda value: isinstance(value, Real) and least <= float(value) < limit


def _one_of(*choices: object) -> Rule:
    return f"one of {', '.join(map(str, choices))}", lambda value: value in choices


SWITCH, WIDTH = _one_of(True, False), _whole(1)
RULES: dict[str, Rule] = {
    **dict.fromkeys(["model_per_emotion", "linear_path", "between_speakers", "anneal"], SWITCH),
    **dict.fromkeys(["epochs", "patience", "batch_size"], _whole(1)),
    **dict.fromkeys(["seed", "k", "augment"], _whole(0)),
    **dict.fromkeys(["mixup", "modality_dropout"], ("from 0 to 1", _between(0, math.nextafter(1, 2))[1])),
    "hidden_channels": (
        "a width, or widths by modality",
        lambda value: all(map(WIDTH[1], value.values() if isinstance(value, Mapping) else [value])),
    ),
    "layers": ("a dict of the model's arguments", lambda value: isinstance(value, Mapping)),
    "optimizer": ("AdamW or Adamax", lambda value: str(value).lower() in OPTIMIZERS),
    "learning_rate": ("above 0", _between(math.ulp(0), math.inf)[1]),
    "weight_decay": _between(0, math.inf),
}
LAYER_RULES: dict[str, Rule] = {
    **dict.fromkeys(["graph_channels", "memory_channels", "vertex_channels"], WIDTH),
    **dict.fromkeys(["root", "centre", "speaker_gate"], SWITCH),
    "head_channels": (
        "a list of widths",
        lambda value: isinstance(value, list | tuple) and all(map(WIDTH[1], value)),
    ),
    "dropout": _between(0, 1),
    "adjacency": _one_of(*ADJACENCIES),
}


@dataclass(frozen=True)
class Settings:
    """All that decides a run, besides its corpus. The defaults are the ``default`` preset.

    Attributes:
        model: ``sagmn`` or one of its baselines.
        seed: Fixes the first weights, the batches and the dropout.
        hidden_channels: One LSTM width, or widths by modality; any other modality gets 128.
        layers: Keyword arguments of the model, of which it takes those that it has.
        model_per_emotion: Whether to train a binary model for each emotion, or a model for each rating.
        linear_path: Whether a linear discriminant on the mean features joins one-of-many logits, and
            a ridge regression joins estimates of ratings.
        k: How many utterances each listens to.
        between_speakers: Whether other speakers make up what a speaker's own utterances lack of ``k``.
        epochs: The most epochs. By default from 4 to 40: enough for 800 updates, or up to four times that
            for features under 384 wide.
        patience: Stop after this many epochs with no better valid UAR, or correlation.
        batch_size: Utterances per update, over all devices.
        optimizer: ``"AdamW"`` or ``"Adamax"``.
        learning_rate: The peak rate.
        anneal: Whether the rate warms up and then falls along a cosine.
        weight_decay: The optimiser's.
        mixup: The largest share of another utterance that training blends into each.
        modality_dropout: The chance that training hides a modality of an utterance which has several.
        augment: How many copies of each training clip to add, each speaker's in another simulated place.
    """

    model: str = "sagmn"
    seed: int = 0
    hidden_channels: Mapping[str, int] | int = field(default_factory=dict)
    layers: Mapping[str, Any] = field(
        default_factory=lambda: {
            "graph_channels": 64,
            "memory_channels": 64,
            "head_channels": [128],
            "dropout": 0.3,
            "centre": True,
            "speaker_gate": True,
        }
    )
    model_per_emotion: bool = False
    linear_path: bool = True
    k: int = 96
    between_speakers: bool = False
    epochs: int | None = None
    patience: int = 20
    batch_size: int = 64
    optimizer: str = "AdamW"
    learning_rate: float = 2e-3
    anneal: bool = True
    weight_decay: float = 0.05
    mixup: float = 0.5
    modality_dropout: float = 0.1
    augment: int = 0

    @classmethod
    def stored(cls, record: Mapping[str, Any]) -> "Settings":
        """Return the settings of a stored run. Format 1 had no centring, and a gate unless it said not."""
        return cls(**{**record, "layers": {"centre": False, "speaker_gate": True, **record["layers"]}})

    def build(self, widths: Mapping[str, int], outputs: int) -> UtteranceModel:
        """Return a new model for modalities of these ``widths``."""
        hidden, model = self.hidden_channels, MODELS[self.model]
        if isinstance(hidden, Mapping):
            # The paper's widths are for whichever of its modalities a corpus has.
            if hidden != PRESETS["paper"].hidden_channels and (unknown := set(hidden) - set(widths)):
                raise InputError(
                    f"`hidden_channels` names {sorted(unknown)}, but the modalities are {list(widths)}."
                )
            hidden = {name: hidden.get(name, DEFAULT_HIDDEN_CHANNELS) for name in widths}
        # The gate compares emotions, which a binary model cannot.
        layers = {**self.layers, **({"speaker_gate": False} if self.model_per_emotion else {})}
        known = inspect.signature(model).parameters
        return model(widths, outputs, hidden, **{name: layers[name] for name in layers if name in known})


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
            "centre": False,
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
    given = _checked({name: value for name, value in changes.items() if value is not None}, RULES, "setting")
    given["layers"] = {
        **PRESETS[preset].layers,
        **_checked(given.get("layers", {}), LAYER_RULES, "layer setting"),
    }
    given["optimizer"] = OPTIMIZERS[given.get("optimizer", PRESETS[preset].optimizer).lower()]
    return replace(PRESETS[preset], model=model, **given)


def _checked(values: Mapping[str, Any], rules: Mapping[str, Rule], kind: str) -> dict[str, Any]:
    """Return ``values`` as they will be stored, with numpy's numbers as Python's."""
    for name, value in values.items():
        if name not in rules:
            raise InputError(f"There is no {kind} '{name}'. Choose among {', '.join(sorted(rules))}.")
        if not rules[name][1](value):
            raise InputError(f"`{name}` must be {rules[name][0]}, but is {value!r}.")
    return json.loads(json.dumps(dict(values), default=lambda value: value.item()))


def not_applicable(model: str, corpus: Corpus) -> str | None:
    """Say why ``model`` cannot be trained on ``corpus``, if it cannot."""
    if model == "p-amfn" and corpus.voice is None:
        return "it needs voice embeddings, and this corpus has no audio"
    if model == "graph-mfn" and len(corpus.features) < 2:
        return "its graph joins modalities, and this corpus has only one"
    return None
