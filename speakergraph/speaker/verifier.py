"""The speaker verifier: train, enrol, verify and identify."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from speakergraph.audio.clip import Audio, as_clips
from speakergraph.corpus.sources import Source
from speakergraph.errors import InputError, some
from speakergraph.features.extraction import voice_matrix
from speakergraph.features.pretrained import DEFAULT_AUDIO_MODEL
from speakergraph.speaker.calibration import Calibration
from speakergraph.speaker.enrolments import EnrolmentStore, speaker_name
from speakergraph.speaker.front_end import TOO_LITTLE_SPEECH, Features, FrontEnd
from speakergraph.speaker.listing import read_listing
from speakergraph.speaker.panel import Enrolment, Panel
from speakergraph.speaker.scoring import REFUSED, score_tables, unfamiliar_message, usable_clips
from speakergraph.speaker.settings import (
    DEFAULT_METHODS,
    EMBEDDING,
    METHODS,
    PRESETS,
    Preset,
    check_choice,
    check_device,
)
from speakergraph.speaker.training import (
    FEWEST_FOR_T_NORM,
    development_rows,
    front_end_for,
    train_panel,
    train_voice_encoder,
    unheard_speakers,
)
from speakergraph.storage import (
    StrPath,
    atomic_folder,
    load_tensors,
    read_settings,
    save_tensors,
    write_settings,
)
from speakergraph.voice.encoders import SHIPPED_ENCODER, EncoderChoice, open_encoder, reopen_encoder
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder
from speakergraph.voice.network_training import NetworkTraining

logger = logging.getLogger(__name__)

KIND, VERSION = "speaker-system", 1
STORE = "enrolments"


@dataclass(frozen=True)
class Decision:
    """The answer for one clip. It is true only if the clip was accepted.

    Attributes:
        speaker: Who the clip was accepted as, or None.
        score: About how many deviations it lies above impostors' scores; -1000 with too little speech.
        threshold: The score that it had to exceed.
        note: Why the clip was not scored, if it was not.
    """

    speaker: str | None
    score: float
    threshold: float
    note: str = ""

    @property
    def accepted(self) -> bool:
        return self.speaker is not None

    def __bool__(self) -> bool:
        return self.accepted


class SpeakerVerifier:
    """Tells whether a clip is an enrolled speaker's, whatever their mood.

    Audio is a file, a :class:`Clip`, ``(samples, rate)``, or an array at 16 kHz. A table is a manifest or a
    DataFrame.

    Args:
        method: ``combined``, one of the paper's ``gmm-ubm``, ``svm``, ``svm-eap`` and ``fusion``,
            ``encoder`` alone, or ``ghostvlad``, which trains that network. By default ``combined``, or
            ``fusion`` under the paper's preset.
        preset: ``default`` or ``paper``.
        encoder: For ``combined`` and ``encoder``: a hub name or folder, ``"shipped"``, ``"none"``, a
            :class:`VoiceEncoder`, or a function from samples to a vector. By default, whisper-base.
        false_accept_rate: The share of impostors' trials that the threshold is to let through.
        epochs: For ``ghostvlad``.
        seed: Fixes all that is random.
        device: Where the UBM and GhostVLAD are trained.

    Attributes:
        calibration_: Fusion weights, the threshold, and the error rates on held-out speakers.
    """

    def __init__(
        self,
        method: str | None = None,
        preset: str = "default",
        *,
        encoder: EncoderChoice | None = None,
        false_accept_rate: float = 0.01,
        epochs: int | None = None,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        check_choice("preset", preset, PRESETS)
        self.method, self.preset, self.encoder = method or DEFAULT_METHODS[preset], preset, encoder
        self.false_accept_rate, self.epochs, self.seed, self.device = false_accept_rate, epochs, seed, device

    def fit(self, table: Source) -> Self:
        """Train on a table's speakers, except those of its test split, and fit the threshold."""
        self._check_options()
        rows = development_rows(read_listing(table))
        encoder: Any = None
        unheard = None
        if self.method == "ghostvlad":
            unheard = unheard_speakers(rows, self.seed)
            training = NetworkTraining() if self.epochs is None else NetworkTraining(epochs=self.epochs)
            encoder = train_voice_encoder(
                rows[~rows["speaker"].isin(unheard)], training, self.seed, self.device
            )
        elif "encoder" in METHODS[self.method]:
            encoder = open_encoder(DEFAULT_AUDIO_MODEL if self.encoder is None else self.encoder)
        trained = train_panel(
            rows, [self.method], PRESETS[self.preset], encoder, self.seed, self.device, unheard
        )
        self._settings, self.front_end_, self.panel_ = trained.preset, trained.front_end, trained.panel
        self.calibration_ = trained.trials.calibrate(trained.trials.names, self.false_accept_rate)
        if self.calibration_.speakers < FEWEST_FOR_T_NORM:
            logger.warning(
                "The threshold rests on only %d speakers, so it is rough.", self.calibration_.speakers
            )
        digest = hashlib.sha256(b"".join(array.tobytes() for array in self.panel_.arrays().values()))
        self._store = EnrolmentStore(None, digest.hexdigest()[:16])
        return self

    def _check_options(self) -> None:
        check_choice("method", self.method, METHODS)
        check_device(self.device)
        if not 0.0001 <= self.false_accept_rate <= 0.2:
            raise InputError(
                f"The false-accept rate is a share from 0.0001 to 0.2, not {self.false_accept_rate}. "
                "Write 0.01 for 1%."
            )
        if self.encoder is not None and self.method not in ("combined", "encoder"):
            raise InputError(
                f"The method {self.method} takes no encoder. Leave it out, or use combined or encoder."
            )
        if self.method == "encoder" and self.encoder == "none":
            raise InputError("The method encoder needs one. Name a model, or shipped.")
        if self.epochs is not None and (self.method != "ghostvlad" or self.epochs < 1):
            raise InputError("Epochs are for the method ghostvlad alone, and must be at least 1.")

    def _check_trained(self) -> None:
        if not hasattr(self, "_store"):
            raise InputError(
                "This verifier is not trained. Call fit, or open a saved one with SpeakerVerifier.load."
            )

    @property
    def _enrolments(self) -> EnrolmentStore:
        self._check_trained()
        return self._store

    def save(self, folder: StrPath) -> None:
        """Write the system and its enrolments to a new folder. Later enrolments are kept there too."""
        store, encoder = self._enrolments, self.front_end_.encoder
        settings = {
            "method": self.method,
            "preset": self.preset,
            "settings": asdict(self._settings),
            "encoder": encoder and encoder.settings,
            "scorers": self.panel_.names,
            "cohort_emotions": self.panel_.cohort_emotions,
            "calibration": asdict(self.calibration_),
            "fingerprint": store.system,
        }
        with atomic_folder(folder) as partial:
            write_settings(partial, KIND, VERSION, settings)
            save_tensors(partial / f"{KIND}.safetensors", self.panel_.arrays())
            if isinstance(encoder, VoiceEncoder):
                encoder.save(partial)
            copy = EnrolmentStore(partial / STORE, store.system)
            for name, enrolment in store.all().items():
                with copy.writing():
                    copy.put(name, enrolment)
        self._store = EnrolmentStore(Path(folder).resolve() / STORE, store.system)

    @classmethod
    def load(
        cls, folder: StrPath, store: StrPath | None = None, encoder: EncoderChoice | None = None
    ) -> Self:
        """Open a saved system.

        Args:
            folder: What :meth:`save` wrote.
            store: The folder of enrolments. By default, ``enrolments`` inside ``folder``.
            encoder: The function that the system was trained with, or where its model has moved to.
        """
        saved = read_settings(folder, KIND, VERSION)
        self = cls(
            saved["method"], saved["preset"], false_accept_rate=saved["calibration"]["false_accept_rate"]
        )
        self._settings, self.calibration_ = Preset(**saved["settings"]), Calibration(**saved["calibration"])
        arrays = load_tensors(Path(folder) / f"{KIND}.safetensors")
        self.panel_ = Panel.from_arrays(saved["scorers"], self._settings, saved["cohort_emotions"], arrays)
        opened = reopen_encoder(saved["encoder"], folder, encoder) if saved["encoder"] else None
        self.front_end_ = front_end_for(saved["scorers"], self._settings, opened)
        self._store = EnrolmentStore(Path(store or Path(folder) / STORE).absolute(), saved["fingerprint"])
        return self

    def speakers(self) -> dict[str, int]:
        """Each enrolled speaker's number of clips."""
        return {name: len(enrolment["digests"]) for name, enrolment in self._enrolments.all().items()}

    def enroll(self, speaker: str, audio: Audio | Sequence[Audio]) -> dict[str, int]:
        """Add clips to a speaker, who may be new, and return their number of clips. None is added twice."""
        return self._enroll({speaker_name(speaker): as_clips(audio)})

    def enroll_table(self, table: Source) -> dict[str, int]:
        """Enrol every speaker of a table with the columns ``speaker`` and ``path``."""
        listing = read_listing(table).query("split != 'none'")
        return self._enroll(
            {name: list(rows["clip"]) for name, rows in listing.groupby(listing["speaker"].map(speaker_name))}
        )

    def _enroll(self, audio: Mapping[str, Sequence[Audio]]) -> dict[str, int]:
        store = self._enrolments
        heard = iter(self.front_end_.hear([clip for clips in audio.values() for clip in clips]))
        usable = {
            name: usable_clips(name, clips, [next(heard) for _ in clips]) for name, clips in audio.items()
        }
        with store.writing():
            earlier = {name: store.get(name) for name in usable}
            known = {name: old["digests"].tolist() if old else [] for name, old in earlier.items()}
            fresh = {
                name: {digest: clip for clip in clips if (digest := _digest(clip)) not in known[name]}
                for name, clips in usable.items()
            }
            if names := [name for name in fresh if fresh[name]]:
                made = self.panel_.enrol(
                    [list(fresh[name].values()) for name in names], [earlier[n] for n in names]
                )
                self._refuse_unfamiliar(dict(zip(names, made, strict=True)))
                for name, enrolment in zip(names, made, strict=True):
                    store.put(name, {**enrolment, "digests": torch.tensor([*known[name], *fresh[name]])})
        return {name: len(known[name]) + len(fresh[name]) for name in usable}

    def _refuse_unfamiliar(self, enrolments: Mapping[str, Enrolment]) -> None:
        if names := [name for name, made in enrolments.items() if not self.calibration_.holds_for(made)]:
            raise InputError(f"Nobody was enrolled. {unfamiliar_message(names)}")

    def remove(self, speaker: str) -> None:
        """Delete all that is kept of a speaker."""
        if not self._enrolments.remove(speaker_name(speaker)):
            raise self._not_enrolled(speaker)

    def _not_enrolled(self, speaker: str) -> InputError:
        return InputError(
            f"{speaker!r} is not enrolled. The enrolled speakers are: {some(self.speakers()) or 'none'}."
        )

    def verify(self, speaker: str, audio: Audio) -> Decision:
        """Decide whether a clip is the named speaker's."""
        name = speaker_name(speaker)
        if (enrolment := self._enrolments.get(name)) is None:
            raise self._not_enrolled(speaker)
        return self._decide({name: enrolment}, audio)

    def identify(self, audio: Audio) -> Decision:
        """Name the enrolled speaker of a clip, or nobody. The threshold rises with the number enrolled."""
        if not (enrolments := self._enrolments.all()):
            raise InputError("Nobody is enrolled. Enrol a speaker first.")
        return self._decide(enrolments, audio)

    def _decide(self, enrolments: Mapping[str, Enrolment], audio: Audio) -> Decision:
        threshold = self.calibration_.threshold_among(len(enrolments))
        [features] = self.front_end_.hear([audio])
        if features is None:
            return Decision(None, REFUSED, threshold, TOO_LITTLE_SPEECH)
        scores = self.calibration_.fuse(
            self.panel_.names, self.panel_.scores(list(enrolments.values()), [features])[0]
        )[:, 0]
        best = int(scores.argmax())
        return Decision(
            list(enrolments)[best] if scores[best] > threshold else None, float(scores[best]), threshold
        )

    def score(self, enroll: Source, probes: Source, emotions: Sequence[str] | None = None) -> pd.DataFrame:
        """Score every probe against every speaker of ``enroll``. Nobody is stored.

        Args:
            enroll: A table with ``speaker`` and ``path``.
            probes: A table with ``path``.
            emotions: Each probe's emotion, true or predicted, for E-Norm. The table's are not used.

        Returns:
            ``speaker`` (the model's), the probe's identifying columns, ``score``, ``accepted`` and ``note``.
            ``accepted`` is left out with ``emotions``, since the threshold was fitted without them.
        """
        self._check_trained()
        return score_tables(self.panel_, self.front_end_, self.calibration_, enroll, probes, emotions)

    @staticmethod
    def embed(audio: Audio | Sequence[Audio], encoder: EncoderChoice = SHIPPED_ENCODER) -> np.ndarray:
        """Return one unit vector for each clip, ``[N, d]``; zeros for one with too little speech.

        Args:
            audio: The clips.
            encoder: As for the constructor, or a system that was trained with ``ghostvlad``.
        """
        if (opened := open_encoder(encoder)) is None:
            raise InputError("Embedding needs an encoder. Name a model, or shipped.")
        heard = FrontEnd({}, opened).hear(as_clips(audio))
        vectors = {row: features[EMBEDDING].ravel() for row, features in enumerate(heard) if features}
        if (matrix := voice_matrix(vectors, len(heard))) is None:
            raise InputError(f"Every clip has {TOO_LITTLE_SPEECH}. Give recordings of speech.")
        return functional.normalize(torch.from_numpy(matrix)).numpy()


def _digest(features: Features) -> int:
    content = b"".join(features[view].astype(np.float16).tobytes() for view in sorted(features))
    return int.from_bytes(hashlib.sha256(content).digest()[:7])
