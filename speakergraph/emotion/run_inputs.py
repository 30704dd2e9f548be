"""Reading inputs exactly as a run was trained to hear them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.corpus.corpus import Corpus, is_corpus
from speakergraph.corpus.sources import named_paths
from speakergraph.emotion.graphs import has_campplus_voices
from speakergraph.emotion.inputs import Source, load_corpus, with_voices_by
from speakergraph.errors import InputError
from speakergraph.features.encoding import NO_SPEECH, AudioEncoder, speech_margin
from speakergraph.features.rehearing import can_be_reheard, reheard
from speakergraph.voice.campplus_encoder import CAMPlusPlusEncoder, is_campplus
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder


def run_voice_encoder(record: Mapping[str, Any], device: str) -> AudioEncoder | None:
    """The encoder that the run was trained with, or None if any will do."""
    recorded = record["front_end"].get("voice") or {}
    if is_campplus(recorded):
        return CAMPlusPlusEncoder(device=device)
    # A corpus of format 1 does not name its voice encoder, which was the shipped GhostVLAD.
    is_ghostvlad = recorded["name"] == VoiceEncoder.NAME if recorded else record["has_voice"]
    return VoiceEncoder.shipped() if is_ghostvlad else None


def run_corpus(
    inputs: Source,
    record: Mapping[str, Any],
    device: str,
    needs_voices: Callable[[pd.Series], bool],
    **options: Any,
) -> Corpus:
    """Read ``inputs`` with the front end and the modalities in a run's ``record``."""
    front_end = record["front_end"]
    is_prepared = isinstance(inputs, Corpus) or any(map(is_corpus, named_paths(inputs)))
    encoder = None if is_prepared else run_voice_encoder(record, device)
    corpus = load_corpus(
        inputs,
        front_end=front_end,
        voice_encoder=encoder,
        needs_voices=needs_voices,
        device=device,
        **options,
    )
    # It was prepared with another cut round its speech. Without its recordings, that will have to do.
    if (
        "audio" in front_end
        and speech_margin(corpus.front_end) != speech_margin(front_end)
        and can_be_reheard(corpus)
    ):
        corpus = reheard(corpus, front_end, device)
    is_other = corpus.voice is not None and has_campplus_voices(corpus) != is_campplus(front_end.get("voice"))
    if is_other and needs_voices(corpus.table["speaker"]) and (encoder := run_voice_encoder(record, device)):
        corpus = with_voices_by(corpus, encoder)
    return _with_modalities(corpus, dict(record["widths"]), "speech" in front_end)


def _with_modalities(corpus: Corpus, widths: dict[str, int], needs_speech: bool) -> Corpus:
    """Give ``corpus`` exactly the run's modalities, marking any that it lacks as absent."""
    shared = {name: width for name, width in corpus.widths.items() if name in widths}
    if not shared or any(widths[name] != width for name, width in shared.items()):
        raise InputError(
            f"The run takes features of widths {widths}, but {corpus.source} has {corpus.widths} in "
            "every utterance. Use the features that it was trained on."
        )
    steps, absent = len(corpus.features[next(iter(shared))]), np.zeros(len(corpus), bool)
    present = {name: corpus.present.get(name, absent) for name in widths}
    if needs_speech:
        present["audio"] = present["audio"] & (corpus.table["note"] != NO_SPEECH).to_numpy()
    features = {
        name: corpus.features[name] if name in shared else np.zeros((steps, width), np.float16)
        for name, width in widths.items()
    }
    lengths = corpus.lengths * np.any(list(present.values()), axis=0)
    table = corpus.table
    if lacking := ", ".join(f"no {name}" for name in widths if name not in shared):
        table = table.assign(note=table["note"].replace("", lacking))
    return replace(corpus, table=table, features=features, present=present, lengths=lengths)
