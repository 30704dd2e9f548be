"""Bao et al.'s experiments, and ours, on a corpus's test speakers."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.audio.degradation import TEST_CHANNELS
from speakergraph.corpus.columns import Columns
from speakergraph.corpus.sources import Source
from speakergraph.errors import InputError
from speakergraph.features.pretrained import DEFAULT_AUDIO_MODEL
from speakergraph.metrics.verification import (
    Curve,
    det_curve,
    equal_error_rate,
    error_rates,
    verification_metrics,
)
from speakergraph.speaker.calibration import READY_CALIBRATION
from speakergraph.speaker.development import NEUTRAL
from speakergraph.speaker.front_end import FrontEnd
from speakergraph.speaker.listing import Listing, read_listing
from speakergraph.speaker.scoring import enrol_listing, score_clips
from speakergraph.speaker.settings import PAPER_METHODS, PRESETS
from speakergraph.speaker.system import System
from speakergraph.speaker.training import development_rows, train_systems
from speakergraph.speaker.verifier import SpeakerVerifier
from speakergraph.voice.encoders import EncoderChoice, default_encoder, open_encoder
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder

logger = logging.getLogger(__name__)

FALSE_ACCEPT_RATE = 0.01
Labeller = Callable[[pd.DataFrame], Sequence[str]]


@dataclass(frozen=True)
class Comparison:
    """``results`` is ready for JSON; ``curves`` has each system's DET curve on the main trials."""

    results: dict[str, Any]
    curves: dict[str, Curve]


def compare_systems(
    table: Source,
    *,
    encoder: EncoderChoice | None = None,
    system: SpeakerVerifier | None = None,
    predict_emotions: Labeller | None = None,
    seed: int = 0,
    column: Columns | None = None,
) -> Comparison:
    """Train every system on the train and valid speakers, and try the test speakers against one another.

    The main trials are neutral enrolments against emotional probes. A ``role`` column says which clips
    ``enrol`` and which ``probe``; without it, the first half of each speaker's clips of an emotion enrol.

    Args:
        table: A manifest. If it has no test split, a third of its speakers are drawn.
        encoder: For the combined system, as for :class:`SpeakerVerifier`.
        system: Test this trained system alone, on the test split or else on all speakers.
        predict_emotions: Labels the probes' rows, to test E-Norm without their true emotions.
        seed: Fixes all that is random.
        column: The manifest's headers.
    """
    listing = read_listing(table, column=column)
    rows = listing.rows
    if not (rows["split"] == "test").any():
        names = np.random.default_rng(seed).permutation(np.unique(rows["speaker"]))
        drawn = rows["speaker"].isin(names if system else names[: len(names) // 3])
        listing = replace(listing, rows=rows.assign(split=rows["split"].mask(drawn, "test")))
    FrontEnd({}).check(listing.clips)
    trials = _Trials(listing.where(listing.rows["split"] == "test"), predict_emotions)
    comparison = Comparison({"source": listing.source, **trials.summary(), "systems": {}}, {})
    if system:
        trials.run({f"{system.method} ({system.preset})": system.system_}, comparison)
    for systems in () if system else _trained(development_rows(listing), encoder, seed):
        trials.run(systems, comparison)
    return comparison


def _trained(listing: Listing, choice: EncoderChoice | None, seed: int) -> Iterator[dict[str, System]]:
    """Yield systems by name, in groups that share an ensemble."""
    encoder = default_encoder(fallback=DEFAULT_AUDIO_MODEL) if choice is None else open_encoder(choice)
    paper, default = (
        {f"{method} ({preset})": method for method in PAPER_METHODS} for preset in ("paper", "default")
    )
    for preset, methods, used in (
        ("paper", paper, None),
        ("default", default | {"combined, no encoder": "combined"}, None),
        ("default", {"shipped GhostVLAD": "encoder"}, VoiceEncoder.shipped()),
        *([("default", {"combined": "combined"}, encoder)] if encoder else []),
    ):
        logger.info("Training %s.", "; ".join(methods))
        trained = train_systems(
            listing, list(methods.values()), PRESETS[preset], used, FALSE_ACCEPT_RATE, seed
        )
        systems = dict(zip(methods, trained, strict=True))
        if trained[0].calibration.can_fall_back:
            systems["ready verifier"] = replace(trained[0], calibration=READY_CALIBRATION)
        yield systems


def _roles(listing: Listing) -> pd.Series:
    rows = listing.rows
    if rows["role"].isin(["enrol", "probe"]).any():
        if unknown := set(rows["role"]) - {"enrol", "probe"}:
            raise InputError(f"{listing.source} has the role {min(unknown)!r}. Write enrol or probe.")
        return rows["role"]
    cells = rows.groupby(["speaker", "emotion"])["id"]
    return (cells.cumcount() < cells.transform("size") // 2).map({True: "enrol", False: "probe"})


class _Trials:
    """One model for each speaker and emotion, against every probe."""

    def __init__(self, listing: Listing, predict_emotions: Labeller | None) -> None:
        roles = _roles(listing)
        self.enrolled, self.probes = listing.where(roles == "enrol"), listing.where(roles == "probe")
        models = self.enrolled.rows.drop_duplicates(["speaker", "emotion"])
        self.claimed, self.enrolled_in = (models[name].to_numpy(str) for name in ("speaker", "emotion"))
        self.actual, self.probed_in = (
            self.probes.rows[name].to_numpy(str) for name in ("speaker", "emotion")
        )
        self.is_target = self.claimed[:, None] == self.actual
        self.models, self.main = self.enrolled_in == NEUTRAL, ~np.isin(self.probed_in, [NEUTRAL, ""])
        self.is_emotional = self._can_score(self.models, self.main)
        if not self.is_emotional:
            self.models, self.main = np.ones_like(self.models), np.ones_like(self.main)
        if not self._can_score(self.models, self.main):
            raise InputError(
                f"{listing.source} needs two or more test speakers, with clips to enrol on "
                "and others to probe with. Add speakers or clips."
            )
        self.labellings = {"true": self.probed_in} if (self.probed_in != "").any() else {}
        if predict_emotions:
            self.labellings["predicted"] = np.array(predict_emotions(self.probes.rows), str)

    def _can_score(self, models: np.ndarray, probes: np.ndarray) -> bool:
        return len(np.unique(self.is_target[models][:, probes])) == 2

    def _eer(self, scores: np.ndarray, models: np.ndarray, probes: np.ndarray) -> float | None:
        if not self._can_score(models, probes):
            return None
        return equal_error_rate(det_curve(scores[models][:, probes], self.is_target[models][:, probes]))

    def summary(self) -> dict[str, Any]:
        return {
            "trials": "neutral enrolments against emotional probes"
            if self.is_emotional
            else "all against all",
            "speakers": len(set(self.claimed[self.models])),
            "probes": int(self.main.sum()),
        }

    def run(self, systems: Mapping[str, System], comparison: Comparison) -> None:
        """Add the figures of systems that share an ensemble to ``comparison``."""
        shared = next(iter(systems.values()))
        enrolments = list(enrol_listing(shared, self.enrolled, ["speaker", "emotion"]).values())
        clean = score_clips(shared, enrolments, self.probes.clips, [None, *self.labellings.values()])
        chosen, probes = (
            [enrolments[row] for row in np.flatnonzero(self.models)],
            self.probes.where(self.main),
        )
        degraded = {
            channel: score_clips(
                replace(shared, front_end=replace(shared.front_end, channel=channel)), chosen, probes.clips
            )
            for channel in TEST_CHANNELS
        }
        main = np.ix_(self.models, self.main)
        for name, system in systems.items():
            (plain, is_trusted), threshold = system.verdicts(clean), system.calibration.threshold
            e_normed = {
                kind: system.verdicts(clean, place)[0] for place, kind in enumerate(self.labellings, 1)
            }
            comparison.curves[name] = det_curve(plain[main], self.is_target[main])
            comparison.results["systems"][name] = {
                **verification_metrics(plain[main], self.claimed[self.models], self.actual[self.main]),
                **_at_threshold(plain[main], is_trusted[main], self.is_target[main], threshold),
                "neutral_eer": self._eer(plain, self.enrolled_in == NEUTRAL, self.probed_in == NEUTRAL),
                "e_norm_eer": {
                    kind: self._eer(scores, self.models, self.main) for kind, scores in e_normed.items()
                },
                "channels": {
                    channel: _at_threshold(*system.verdicts(evidence), self.is_target[main], threshold)
                    for channel, evidence in degraded.items()
                },
                "refused_enrolments": int((~is_trusted[main]).all(1).sum()),
                "held_out_eer": system.calibration.eer,
                "weights": system.calibration.weights,
                **(self._by_emotion(e_normed["true"]) if "true" in e_normed else {}),
            }

    def _by_emotion(self, scores: np.ndarray) -> dict[str, Any]:
        """The paper's Tables 1, 3, 4 and 5, by enrolment and then probe emotion, and their pooled EER."""
        enrolled, probed = (
            sorted(set(labels.tolist()) - {""}) for labels in (self.enrolled_in, self.probed_in)
        )
        return {
            "by_emotion": {
                model: {
                    probe: self._eer(scores, self.enrolled_in == model, self.probed_in == probe)
                    for probe in probed
                }
                for model in enrolled
            },
            "pooled_eer": equal_error_rate(det_curve(scores, self.is_target)),
        }


def _at_threshold(
    scores: np.ndarray, is_trusted: np.ndarray, is_target: np.ndarray, threshold: float
) -> dict[str, float]:
    false_accepts, false_rejects = error_rates(scores, is_target, np.where(is_trusted, threshold, np.inf))
    return {
        "eer": equal_error_rate(det_curve(scores, is_target)),
        "false_accepts": false_accepts,
        "false_rejects": false_rejects,
        "unfamiliar": float((~is_trusted).mean()),
    }
