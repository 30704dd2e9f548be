"""Each modality's encoder: the one that the user chose, or exactly the one that a run was trained on."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from speakergraph.errors import InputError
from speakergraph.features.encoding import AudioEncoder

if TYPE_CHECKING:
    from speakergraph.features.text import TextEncoder

Recorded = Mapping[str, Any]
LOGMEL = "logmel"
# What the settings that format 1 did not record were then.
_FORMAT_1: dict[str, dict[str, Any]] = {"audio": {"level": None}, "text": {"prefix": "", "final_norm": True}}


def make_audio_encoder(
    choice: str | AudioEncoder | None, recorded: Recorded | None = None, device: str | None = None
) -> AudioEncoder:
    """The encoder that the user chose; or the one that a run ``recorded``, which a name can only relocate."""
    if choice is not None and not isinstance(choice, str):
        if recorded and not same_features("audio", json.loads(json.dumps(choice.settings)), recorded):
            raise InputError(
                f"The run was trained on the audio features {dict(recorded)}, not {choice.settings}."
            )
        return choice
    if recorded and not is_named_encoder(recorded):
        raise InputError(
            f"The run was trained on your own audio encoder, {dict(recorded)}. "
            "Pass that encoder to load_corpus, and give the run the corpus."
        )
    # The encoders load torch, which a corpus of ready-made features should not wait for.
    from speakergraph.features.logmel import LogMelEncoder
    from speakergraph.features.pretrained import PretrainedEncoder

    settings = _settings("audio", choice, recorded)
    if settings.get("name") == LOGMEL:
        return LogMelEncoder(**{key: value for key, value in settings.items() if key != "name"})
    return PretrainedEncoder(**settings, device=device)


def is_named_encoder(recorded: Recorded) -> bool:
    """Whether an audio encoder can be made again from its record, as a user's own cannot."""
    return recorded.get("name") == LOGMEL or {"name", "revision", "layers"} <= set(recorded)


def make_text_encoder(
    choice: str | None, recorded: Recorded | None = None, device: str | None = None
) -> "TextEncoder":
    """Like :func:`make_audio_encoder`, for transcripts."""
    from speakergraph.features.text import TextEncoder

    return TextEncoder(**_settings("text", choice, recorded), device=device)


def _settings(modality: str, name: str | None, recorded: Recorded | None) -> dict[str, Any]:
    if name and recorded and (name == LOGMEL) != (recorded["name"] == LOGMEL):
        raise InputError(f"The run was trained on {recorded['name']} features, so it cannot use {name}.")
    return (_complete(modality, recorded) if recorded else {}) | ({"name": name} if name else {})


def _complete(modality: str, recorded: Recorded) -> dict[str, Any]:
    return _FORMAT_1.get(modality, {}) | {key: value for key, value in recorded.items() if key != "width"}


def same_features(part: str, one: Any, other: Any) -> bool:
    """Whether two records of a front end's ``part`` agree. A model is known by its weights."""
    if part not in _FORMAT_1:
        return one == other
    one, other = _complete(part, one), _complete(part, other)
    if "revision" not in one or "revision" not in other:
        return one == other
    from speakergraph.features.hub import same_model

    model = dict.fromkeys(["name", "revision", "content"])
    return same_model(one, other) and one | model == other | model
