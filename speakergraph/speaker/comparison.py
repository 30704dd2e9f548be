"""Bao et al.'s experiments, and ours, on a corpus's test speakers."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.audio.degradation import TEST_CHANNELS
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
from speakergraph.speaker.calibration import Calibration
from speakergraph.speaker.development import NEUTRAL
from speakergraph.speaker.front_end import FrontEnd
from speakergraph.speaker.listing import read_listing
from speakergraph.speaker.panel import Panel
from speakergraph.speaker.scoring import enrol_listing, score_listing
from speakergraph.speaker.settings import PAPER_METHODS, PRESETS
from speakergraph.speaker.training import development_rows, train_panel
from speakergraph.speaker.verifier import SpeakerVerifier
from speakergraph.voice.encoders import EncoderChoice, open_encoder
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
    encoder: EncoderChoice = DEFAULT_AUDIO_MODEL,
    system: SpeakerVerifier | None = None,
    predict_emotions: Labeller | None = None,
    seed: int = 0,
) -> Comparison:
    """Train every system on the train and valid speakers, and try the test speakers against one another.

    The main trials are neutral enrolments against emotional probes. A ``role`` column says which clips
    ``enrol`` and which ``probe``; without it, the first half of each speaker's clips of an emotion enrol.

    Args:
        table: A manifest. If it has no test split, a third of its speakers are drawn.
        encoder: For the combined system.
        system: Test this trained system alone, on the test split or else on all speakers.
        predict_emotions: Labels the probes' rows, to test E-Norm without their true emotions.
        seed: Fixes all that is random.
    """
    listing = read_listing(table)
    used = listing["split"] != "none"
    if not (listing["split"] == "test").any():
        names = np.random.default_rng(seed).permutation(np.unique(listing["speaker"][used]))
        drawn = listing["speaker"].isin(names if system else names[: len(names) // 3])
        listing.loc[used & drawn, "split"] = "test"
    FrontEnd({}).check(list(listing["clip"][used]))
    trials = _Trials(listing[listing["split"] == "test"], predict_emotions)
    panels = (
        [(system.panel_, system.front_end_, {f"{system.method} ({system.preset})": system.calibration_})]
        if system
        else _trained(development_rows(listing), encoder, seed)
    )
    comparison = Comparison({"source": listing.attrs["source"], **trials.summary(), "systems": {}}, {})
    for panel, front_end, calibrations in panels:
        trials.run(panel, front_end, calibrations, comparison)
    return comparison


def _trained(
    rows: pd.DataFrame, choice: EncoderChoice, seed: int
) -> Iterator[tuple[Panel, FrontEnd, dict[str, Calibration]]]:
    encoder = open_encoder(choice)
    for preset, methods, ear in (
        ("paper", PAPER_METHODS, None),
        ("default", (*PAPER_METHODS, "combined"), encoder),
        ("default", ("encoder",), VoiceEncoder.shipped()),
    ):
        logger.info("Training %s with the %s preset.", ", ".join(methods), preset)
        trained = train_panel(rows, methods, PRESETS[preset], ear, seed)
        systems = {
            f"{method} ({preset})": trained.scorers_of(method)
            for method in methods
            if method in PAPER_METHODS
        }
        if "combined" in methods:
            scorers = trained.scorers_of("combined")
            systems["combined, no encoder"] = [
                name for name in scorers if name not in trained.scorers_of("encoder")
            ]
            systems |= {"combined": scorers} if encoder else {}
        if "encoder" in methods:
            systems["shipped GhostVLAD"] = trained.scorers_of("encoder")
        calibrations = {
            name: trained.trials.calibrate(names, FALSE_ACCEPT_RATE) for name, names in systems.items()
        }
        yield trained.panel, trained.front_end, calibrations


def _roles(rows: pd.DataFrame) -> pd.Series:
    if rows["role"].isin(["enrol", "probe"]).any():
        if unknown := set(rows["role"]) - {"enrol", "probe"}:
            raise InputError(f"{rows.attrs['source']} has the role {min(unknown)!r}. Write enrol or probe.")
        return rows["role"]
    cells = rows.groupby(["speaker", "emotion"])["id"]
    return (cells.cumcount() < cells.transform("size") // 2).map({True: "enrol", False: "probe"})


class _Trials:
    """One model for each speaker and emotion, against every probe."""

    def __init__(self, rows: pd.DataFrame, predict_emotions: Labeller | None) -> None:
        roles = _roles(rows)
        self.enrolled, self.probes = rows[roles == "enrol"], rows[roles == "probe"]
        models = self.enrolled.drop_duplicates(["speaker", "emotion"])
        self.claimed, self.enrolled_in = (models[name].to_numpy(str) for name in ("speaker", "emotion"))
        self.actual, self.probed_in = (self.probes[name].to_numpy(str) for name in ("speaker", "emotion"))
        self.is_target = self.claimed[:, None] == self.actual
        self.models, self.main = self.enrolled_in == NEUTRAL, ~np.isin(self.probed_in, [NEUTRAL, ""])
        self.is_emotional = self._can_score(self.models, self.main)
        if not self.is_emotional:
            self.models, self.main = np.ones_like(self.models), np.ones_like(self.main)
        if not self._can_score(self.models, self.main):
            raise InputError(
                f"{rows.attrs['source']} needs two or more test speakers, with clips to enrol on "
                "and others to probe with. Add speakers or clips."
            )
        self.labellings = {"true": self.probed_in} if (self.probed_in != "").any() else {}
        if predict_emotions:
            self.labellings["predicted"] = np.array(predict_emotions(self.probes), str)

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

    def run(
        self,
        panel: Panel,
        front_end: FrontEnd,
        calibrations: Mapping[str, Calibration],
        comparison: Comparison,
    ) -> None:
        """Add each calibrated system's figures to ``comparison``."""
        enrolments = list(enrol_listing(panel, front_end, self.enrolled, ["speaker", "emotion"]).values())
        clean = score_listing(panel, front_end, enrolments, self.probes, [None, *self.labellings.values()])
        chosen = [enrolments[row] for row in np.flatnonzero(self.models)]
        degraded = {
            channel: score_listing(
                panel, replace(front_end, channel=channel), chosen, self.probes[self.main]
            )[0]
            for channel in TEST_CHANNELS
        }
        names, is_target = (
            panel.names,
            self.is_target[self.models][:, self.main],
        )
        for system, calibration in calibrations.items():
            plain, *labelled = (calibration.fuse(names, scores) for scores in clean)
            e_normed = dict(zip(self.labellings, labelled, strict=True))
            main = plain[self.models][:, self.main]
            holds = np.array([calibration.holds_for(enrolment) for enrolment in chosen])
            thresholds = np.where(holds, calibration.threshold, np.inf)[:, None]
            comparison.curves[system] = det_curve(main, is_target)
            comparison.results["systems"][system] = {
                **verification_metrics(main, self.claimed[self.models], self.actual[self.main]),
                **_at_threshold(main, is_target, thresholds),
                "neutral_eer": self._eer(plain, self.enrolled_in == NEUTRAL, self.probed_in == NEUTRAL),
                "e_norm_eer": {
                    kind: self._eer(scores, self.models, self.main) for kind, scores in e_normed.items()
                },
                "channels": {
                    channel: _at_threshold(calibration.fuse(names, scores), is_target, thresholds)
                    for channel, scores in degraded.items()
                },
                "refused_enrolments": int((~holds).sum()),
                "held_out_eer": calibration.eer,
                "weights": calibration.weights,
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


def _at_threshold(scores: np.ndarray, is_target: np.ndarray, thresholds: np.ndarray) -> dict[str, float]:
    false_accepts, false_rejects = error_rates(scores, is_target, thresholds)
    eer = equal_error_rate(det_curve(scores, is_target))
    return {"eer": eer, "false_accepts": false_accepts, "false_rejects": false_rejects}
