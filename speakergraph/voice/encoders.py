"""Choosing a voice encoder: CAM++, GhostVLAD, a hub model, or the user's own function."""

import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.downloads import UnavailableError
from speakergraph.errors import InputError
from speakergraph.features.encoding import AudioEncoder
from speakergraph.features.hub import Checkpoint, find_checkpoint
from speakergraph.features.pretrained import PretrainedEncoder
from speakergraph.storage import StrPath
from speakergraph.voice.campplus_encoder import FILE, CAMPlusPlusEncoder, is_campplus
from speakergraph.voice.ghostvlad_encoder import KIND as VOICE_KIND
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder

logger = logging.getLogger(__name__)

EmbeddingFunction = Callable[[np.ndarray], Any]
EncoderChoice = str | Path | VoiceEncoder | CAMPlusPlusEncoder | EmbeddingFunction

NO_ENCODER, SHIPPED_ENCODER = "none", "shipped"
POOLED_LAYERS = (0, 1)
LONGEST_PART = 20 * SAMPLE_RATE


def _parts(clip: np.ndarray) -> list[np.ndarray]:
    return np.array_split(clip, -(-len(clip) // LONGEST_PART))


class PooledStates:
    """A row of means and deviations for each of a speech model's first layers, which hold the voice."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._states = PretrainedEncoder(
            **checkpoint.settings, layers=POOLED_LAYERS, level=None, device=str(checkpoint.device)
        )
        # Whisper adds these to layer 0. Left in, they would make the statistics depend on a clip's length.
        self._positions = checkpoint.tensors(r"(?:model\.)?encoder\.(embed_positions)\.weight")
        self.settings = {**checkpoint.settings, "layers": list(POOLED_LAYERS)}

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        parts = [_parts(clip) for clip in clips]
        states = self._states.frames([part for clip in parts for part in clip])
        for positions in self._positions.values():
            for layers in states:
                layers[0] -= positions[: layers.shape[1]].cpu().numpy()
        pending = iter(states)
        joined = (np.concatenate([next(pending) for _ in clip], axis=1) for clip in parts)
        return [np.hstack([layers.mean(1), layers.std(1)]) for layers in joined]


class XVectors:
    """A speaker model that transformers loads as ``AutoModelForAudioXVector``."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self.settings = checkpoint.settings

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        return self._checkpoint.load("AutoFeatureExtractor"), self._checkpoint.model(
            "AutoModelForAudioXVector"
        )

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [np.mean([self._embed(part) for part in _parts(clip)], axis=0) for clip in clips]

    def _embed(self, samples: np.ndarray) -> np.ndarray:
        extractor, model = self._loaded
        # Its time-delay layers use up 0.3 s, and its deviation needs frames after that.
        looped = np.resize(samples, max(len(samples), SAMPLE_RATE // 2))
        inputs = extractor(looped, sampling_rate=SAMPLE_RATE, return_tensors="pt").to(model.device)
        with torch.inference_mode():
            return model(**inputs).embeddings[0].cpu().numpy()


class OwnFunction:
    """The user's function from 16 kHz samples to one vector."""

    NAME = "a function"

    def __init__(self, function: EmbeddingFunction) -> None:
        self._function = function
        # Nothing tells one function from another, so its results are never taken from an earlier cache.
        self.settings = {"name": self.NAME, "revision": secrets.token_hex(8)}

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        with torch.no_grad():
            vectors = [
                torch.as_tensor(self._function(clip)).detach().float().cpu().squeeze() for clip in clips
            ]
        if faulty := [vector for vector in vectors if vector.ndim != 1 or not vector.isfinite().all()]:
            raise InputError(
                f"The encoder returned shape {tuple(faulty[0].shape)}, or values that are not finite. "
                "It must return one finite vector for a clip."
            )
        return [vector.numpy() for vector in vectors]


def open_encoder(
    choice: EncoderChoice, device: str | None = None, recorded: Mapping[str, Any] | None = None
) -> AudioEncoder | None:
    """Return the encoder that ``choice`` names, or None for ``"none"``.

    Args:
        choice: ``"campplus"`` or its folder, ``"shipped"``, ``"none"``, a saved :class:`VoiceEncoder`, a hub
            name or folder, or a function.
        device: Where a pretrained model runs.
        recorded: The settings of the exact hub model to insist on.
    """
    if isinstance(choice, VoiceEncoder | CAMPlusPlusEncoder):
        return choice
    if callable(choice):
        return OwnFunction(choice)
    if choice in (NO_ENCODER, SHIPPED_ENCODER):
        return None if choice == NO_ENCODER else VoiceEncoder.shipped()
    if choice == CAMPlusPlusEncoder.NAME:
        return CAMPlusPlusEncoder(device=device)
    if (Path(choice) / FILE).is_file():
        return CAMPlusPlusEncoder(choice, device)
    if (Path(choice) / f"{VOICE_KIND}.json").is_file():
        return VoiceEncoder.load(choice)
    revision, content = ((recorded or {}).get(name) for name in ("revision", "content"))
    alternative = "train with `encoder` none, which needs no download"
    checkpoint = find_checkpoint(str(choice), revision, alternative, content, device)
    is_speaker_model = any(
        name.endswith("ForXVector") for name in checkpoint.config.get("architectures") or []
    )
    return XVectors(checkpoint) if is_speaker_model else PooledStates(checkpoint)


def default_encoder(device: str | None = None, fallback: str = SHIPPED_ENCODER) -> AudioEncoder:
    """CAM++, or where that cannot be had the encoder called ``fallback``."""
    try:
        return CAMPlusPlusEncoder(device=device)
    except UnavailableError as error:
        name = "the shipped GhostVLAD" if fallback == SHIPPED_ENCODER else fallback
        logger.warning("Using %s in place of CAM++, so voices are told apart less well: %s", name, error)
    encoder = open_encoder(fallback, device)
    assert encoder is not None
    return encoder


def reopen_encoder(
    settings: Mapping[str, Any], folder: StrPath, given: EncoderChoice | None, device: str | None = None
) -> AudioEncoder | None:
    """Return the encoder that the system in ``folder`` was trained with, from its ``settings``."""
    if settings["name"] == VoiceEncoder.NAME:
        return VoiceEncoder.load(folder)
    if settings["name"] == OwnFunction.NAME and not callable(given):
        raise InputError(
            f"{folder} was trained with a Python function as its encoder, and code is never stored. "
            "Open it with SpeakerVerifier.load(folder, encoder=that_function)."
        )
    encoder = open_encoder(settings["name"] if given is None else given, device, settings)
    if encoder is None or is_campplus(encoder.settings) != is_campplus(settings):
        raise InputError(
            f"{folder} works with {settings['name']} alone. Leave out `encoder`, or name its folder."
        )
    return encoder
