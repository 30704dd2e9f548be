"""A whole verification system: from features to enrolments and scores, and to and from its folder."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from speakergraph.features.encoding import AudioEncoder
from speakergraph.speaker import format_1
from speakergraph.speaker.calibration import READY_CALIBRATION, Calibration
from speakergraph.speaker.ensemble import Enrolment, Ensemble, Labelling
from speakergraph.speaker.familiarity import Familiarity, SetUpFamiliarity, trust
from speakergraph.speaker.front_end import FrontEnd, in_other_voices
from speakergraph.speaker.ready import CAMPPLUS_SCORERS, READY, ReadyCosine
from speakergraph.speaker.scorer import Arrays, Clips
from speakergraph.speaker.settings import EMBEDDING, PRESETS, Preset
from speakergraph.storage import StrPath, damaged, load_tensors, save_tensors, write_settings
from speakergraph.voice.encoders import EncoderChoice, reopen_encoder
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder

KIND, VERSION = "speaker-system", 2
FAMILIARITY, NOVELTY = "familiarity", "novelty"
# In deviations of impostors' scores. A probe that matches so well in another voice matches by its set-up.
MOST_IN_OTHER_VOICES = 1.05


class Evidence(NamedTuple):
    """What is known of ``M`` enrolments against ``N`` probes.

    Attributes:
        scores: ``[labellings, scorers, M, N]``.
        trust: ``[M, N]``, how familiar the set-ups are to the trained scorers, from 0 to 1.
        other_voices: ``[scorers, M, N]``, the scores once the probe's voice is changed; 0 for CAM++'s.
    """

    scores: np.ndarray
    trust: np.ndarray
    other_voices: np.ndarray


def front_end_for(
    views: Sequence[str], preset: Preset, encoder: AudioEncoder | None, **options: Any
) -> FrontEnd:
    mfcc = {view: preset.mfcc(view) for view in views if view != EMBEDDING}
    return FrontEnd(mfcc, encoder if EMBEDDING in views else None, **options)


@dataclass(frozen=True)
class System:
    """Scorers, with all that they need. ``familiarity`` is None if they were trained on nothing."""

    preset: Preset
    front_end: FrontEnd
    ensemble: Ensemble
    calibration: Calibration
    familiarity: Familiarity | None = None

    @classmethod
    def ready(cls, campplus: AudioEncoder | None) -> Self:
        return cls(
            PRESETS["default"],
            FrontEnd({}, campplus, set_up=True),
            Ensemble({READY: ReadyCosine()}),
            READY_CALIBRATION,
        )

    def enrol(self, speakers: Sequence[Clips], earlier: Sequence[Enrolment | None] = ()) -> list[Enrolment]:
        """Build an enrolment from each speaker's clips, and those of their ``earlier`` one if it is given."""
        enrolments = self.ensemble.enrol(speakers, earlier)
        if self.familiarity:
            for enrolment, clips, old in zip(
                enrolments, speakers, earlier or [None] * len(speakers), strict=True
            ):
                novelty = torch.from_numpy(self.familiarity.novelty(clips)).float()
                enrolment[NOVELTY] = torch.cat([(old or {}).get(NOVELTY, novelty[:0]), novelty])
        return enrolments

    def can_enrol(self, clips: Clips) -> bool:
        """Whether the threshold would hold for an enrolment on these clips."""
        if self.familiarity is None or self.calibration.can_fall_back:
            return True
        return bool(self.familiarity.novelty(clips).mean() < self.familiarity.limits[-1])

    def evidence(
        self, enrolments: Sequence[Enrolment], probes: Clips, emotions: Sequence[Labelling] = (None,)
    ) -> Evidence:
        """Try ``N`` probes against ``M`` enrolments. ``emotions`` are as for :meth:`Ensemble.scores`."""
        scores = self.ensemble.scores(enrolments, probes, emotions)
        trusted = np.ones(scores.shape[2:])
        if self.familiarity:
            enrolled = [float(each[NOVELTY].mean()) if NOVELTY in each else np.nan for each in enrolments]
            trusted = trust(self.familiarity.limits, enrolled, self.familiarity.novelty(probes))
        other_voices = np.zeros_like(scores[0])
        if scorers := {n: scorer for n, scorer in self.ensemble.scorers.items() if n not in CAMPPLUS_SCORERS}:
            ensemble, copies = replace(self.ensemble, scorers=scorers), map(in_other_voices, probes)
            changed = [ensemble.scores(enrolments, clips)[0] for clips in zip(*copies, strict=True)]
            other_voices[np.isin(self.ensemble.names, ensemble.names)] = np.mean(changed, axis=0)
        return Evidence(scores, trusted, other_voices)

    def verdicts(self, evidence: Evidence, labelling: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Fused scores ``[M, N]``, and whether each may be held against the threshold."""
        names, calibration = self.ensemble.names, self.calibration
        weights = np.array(
            [calibration.weights.get(name, 0) * (name not in CAMPPLUS_SCORERS) for name in names]
        )
        most = MOST_IN_OTHER_VOICES * calibration.deviation * weights.sum()
        changed, threshold = np.tensordot(weights, evidence.other_voices, 1), calibration.threshold
        scores = calibration.fuse(names, evidence.scores[labelling], evidence.trust * (changed <= 2 * most))
        if not calibration.can_fall_back:
            return scores, (evidence.trust > 0) & ~((changed > most) & (scores > threshold))
        # In doubt, the trained scorers may still rank a trial, but only CAM++ can accept it.
        highest = np.maximum(calibration.fuse(names, evidence.scores[labelling], 0), threshold - 0.01)
        return np.where(changed > most, np.minimum(scores, highest), scores), np.ones(scores.shape, bool)

    def _arrays(self) -> Arrays:
        owners = self.ensemble.arrays()
        if isinstance(self.familiarity, SetUpFamiliarity):
            owners[FAMILIARITY] = self.familiarity.arrays()
        return {f"{owner}/{part}": array for owner, parts in owners.items() for part, array in parts.items()}

    def fingerprint(self) -> str:
        """What ties enrolments to this system: a digest of what it has learnt, or else its encoder's."""
        if not (arrays := self._arrays()) and self.front_end.encoder:
            return self.front_end.encoder.settings["revision"]
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()[:16]

    def write(self, folder: Path, description: Mapping[str, Any]) -> None:
        encoder = self.front_end.encoder
        settings = {
            **description,
            "settings": asdict(self.preset),
            "encoder": encoder and encoder.settings,
            "scorers": self.ensemble.names,
            "cohort_emotions": self.ensemble.cohort_emotions,
            "calibration": asdict(self.calibration),
            "fingerprint": self.fingerprint(),
        }
        write_settings(folder, KIND, VERSION, settings)
        save_tensors(folder / f"{KIND}.safetensors", self._arrays())
        if isinstance(encoder, VoiceEncoder):
            encoder.save(folder)

    @classmethod
    def read(
        cls, folder: StrPath, saved: Mapping[str, Any], encoder: EncoderChoice | None, device: str | None
    ) -> Self:
        """Rebuild the system in ``folder``, whose settings are ``saved``."""
        from speakergraph.speaker.scorers import RECIPES, views_of  # scikit-learn is slow to load

        owners: dict[str, Arrays] = {name: {} for name in saved["scorers"]}
        for key, array in load_tensors(Path(folder) / f"{KIND}.safetensors").items():
            owner, part = key.split("/")
            owners.setdefault(owner, {})[part] = array
        foreign = damaged(folder, f"{KIND}.safetensors belongs to another system")
        preset = Preset(**saved["settings"])
        try:
            scorers = {name: RECIPES[name].load(preset, owners[name]) for name in saved["scorers"]}
            ensemble = Ensemble.from_arrays(scorers, saved["cohort_emotions"], owners)
        except KeyError as error:
            raise foreign from error
        calibration = Calibration(**{k: v for k, v in saved["calibration"].items() if k != "likeness_limits"})
        opened = reopen_encoder(saved["encoder"], folder, encoder, device) if saved["encoder"] else None
        is_format_1 = FAMILIARITY not in owners and bool(ensemble.cohort)
        front_end = front_end_for(
            views_of(ensemble.names, preset),
            preset,
            opened,
            set_up=not is_format_1,
            other_voices=bool(ensemble.cohort),
        )
        familiarity: Familiarity | None = None
        if FAMILIARITY in owners:
            familiarity = SetUpFamiliarity.from_arrays(owners[FAMILIARITY])
        elif is_format_1:
            familiarity = format_1.cohort_familiarity(
                ensemble.cohort, calibration.speakers, isinstance(opened, VoiceEncoder)
            )
        self = cls(preset, front_end, ensemble, calibration, familiarity)
        if self.fingerprint() != saved["fingerprint"]:
            raise foreign
        return self
