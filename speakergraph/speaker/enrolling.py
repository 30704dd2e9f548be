"""Adding clips to the enrolled speakers, and refusing those that would let a stranger in."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
import torch

from speakergraph.audio.clip import Clip
from speakergraph.errors import InputError, refuse, some
from speakergraph.speaker.enrolments import EnrolmentStore
from speakergraph.speaker.ensemble import Enrolment
from speakergraph.speaker.front_end import Features
from speakergraph.speaker.scoring import UNFAMILIAR_REMEDY, usable_clips
from speakergraph.speaker.settings import EMBEDDING, NORMALISED, PLAIN, SET_UP
from speakergraph.speaker.system import System

logger = logging.getLogger(__name__)

# About one stranger in twenty scores above this, in deviations; a speaker in another mood seldom falls below.
LEAST_AGREEMENT = 1.5
Heard = Sequence[tuple[Clip, Features]]


def enrol_clips(
    system: System, store: EnrolmentStore, audio: Mapping[str, Sequence[Clip]], force: bool
) -> dict[str, int]:
    """Add each name's clips, all or none, and return how many each name has."""
    heard = iter(system.front_end.hear([clip for clips in audio.values() for clip in clips]))
    usable = {name: usable_clips(name, clips, [next(heard) for _ in clips]) for name, clips in audio.items()}
    with store.writing():
        earlier = {name: store.get(name) for name in usable}
        known = {name: old["digests"].tolist() if old else [] for name, old in earlier.items()}
        fresh = {
            name: {
                digest: (audio[name][place], features)
                for place, features in clips.items()
                if (digest := _digest(features)) not in known[name]
            }
            for name, clips in usable.items()
        }
        added = {name: list(clips.values()) for name, clips in fresh.items() if clips}
        if unfamiliar := [name for name, clips in added.items() if not system.can_enrol(_features(clips))]:
            raise InputError(
                f"Nobody was enrolled. The clips of {some(unfamiliar)} come from a microphone, room or codec "
                "that is new to this system, so it would accept anyone who was recorded that way. "
                + UNFAMILIAR_REMEDY
            )
        if not force:
            olds = {name: old for name in added if (old := earlier[name])}
            refuse(
                [
                    fault
                    for name, old in olds.items()
                    for fault in _disagreements(system, name, old, added[name])
                ]
            )
            _warn_of_mixed_voices(
                system, {n: clips for n, clips in added.items() if n not in olds and clips[1:]}
            )
        if added:
            made = system.enrol(list(map(_features, added.values())), [earlier[name] for name in added])
            for name, enrolment in zip(added, made, strict=True):
                store.put(name, {**enrolment, "digests": torch.tensor([*known[name], *fresh[name]])})
    return {name: len(known[name]) + len(fresh[name]) for name in usable}


def _features(clips: Heard) -> list[Features]:
    return [features for _, features in clips]


def _digest(features: Features) -> int:
    """Format 1 hashed every view, but an embedding's last bits depend on its batch."""
    views = [SET_UP] if SET_UP in features else sorted(features.keys() & {PLAIN, NORMALISED, EMBEDDING})
    content = b"".join(features[view].astype(np.float16).tobytes() for view in views)
    return int.from_bytes(hashlib.sha256(content).digest()[:7])


def _least_agreement(system: System) -> float:
    return min(LEAST_AGREEMENT * system.calibration.deviation, system.calibration.threshold)


def _warn_of_mixed_voices(system: System, first_clips: Mapping[str, Heard]) -> None:
    """Nothing says which of a name's first clips are the wrong ones, so each half is tried on the other."""
    halves = [(clips[: len(clips) // 2], clips[len(clips) // 2 :]) for clips in first_clips.values()]
    models = iter(system.enrol([_features(half) for pair in halves for half in pair[::-1]]) if halves else ())
    for (name, clips), pair in zip(first_clips.items(), halves, strict=True):
        scores = np.concatenate([_scores(system, next(models), half) for half in pair])
        _warn(name, clips, scores < _least_agreement(system))


def _disagreements(system: System, name: str, earlier: Enrolment, clips: Heard) -> list[str]:
    """The faults of clips that are unlike the name's earlier ones. Doubtful ones are only logged."""
    least = _least_agreement(system)
    scores = _scores(system, earlier, clips)
    if not (scores < least).any():
        _warn(name, clips, scores <= system.calibration.threshold)
    return [
        f"{clip} does not sound like the earlier clips of {name!r} (score {score:.2f}, under {least:.2f}), "
        "so nothing was enrolled. If it is the same person, give `force`."
        for (clip, _), score in zip(clips, scores, strict=True)
        if score < least
    ]


def _scores(system: System, enrolment: Enrolment, clips: Heard) -> np.ndarray:
    return system.verdicts(system.evidence([enrolment], _features(clips)))[0][0]


def _warn(name: str, clips: Heard, is_doubtful: np.ndarray) -> None:
    if doubtful := [str(clip) for clip, _ in compress(clips, is_doubtful)]:
        logger.warning(
            "These do not match the other clips of %r, so check who speaks: %s", name, ", ".join(doubtful[:8])
        )
