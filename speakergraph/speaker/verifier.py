"""The speaker verifier: train, enrol, verify and identify."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from speakergraph.audio.clip import Audio, as_clip, as_clips
from speakergraph.corpus.columns import Columns
from speakergraph.corpus.sources import Source
from speakergraph.devices import choose_device
from speakergraph.errors import InputError, some
from speakergraph.features.encoding import AudioEncoder
from speakergraph.features.extraction import voice_matrix
from speakergraph.features.pretrained import DEFAULT_AUDIO_MODEL
from speakergraph.speaker.calibration import ENOUGH_SPEAKERS, Calibration
from speakergraph.speaker.enrolling import enrol_clips
from speakergraph.speaker.enrolments import EnrolmentStore, default_folder, speaker_name
from speakergraph.speaker.ensemble import Enrolment
from speakergraph.speaker.front_end import TOO_LITTLE_SPEECH, FrontEnd
from speakergraph.speaker.listing import read_listing
from speakergraph.speaker.pairs import score_pairs
from speakergraph.speaker.scoring import REFUSED, UNFAMILIAR, score_tables
from speakergraph.speaker.settings import DEFAULT_METHODS, EMBEDDING, METHODS, PRESETS, check_choice
from speakergraph.speaker.system import KIND, VERSION, System
from speakergraph.storage import StrPath, atomic_folder, read_settings
from speakergraph.voice.campplus_encoder import CAMPlusPlusEncoder
from speakergraph.voice.encoders import EncoderChoice, default_encoder, open_encoder, reopen_encoder
from speakergraph.voice.network_training import NetworkTraining

logger = logging.getLogger(__name__)

STORE = "enrolments"
MOST_FALSE_REJECTS = 0.9


@dataclass(frozen=True)
class Decision:
    """The answer for one clip. It is true only if the clip was accepted.

    Attributes:
        speaker: Who the clip was accepted as, or None.
        score: About how many deviations it lies above impostors' scores; -1000 with too little speech.
        threshold: The score that it had to exceed.
        note: Why the clip was rejected whatever its score, if it was.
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

    :meth:`load` with no folder gives the ready verifier, which needs no training. :meth:`fit` trains one.

    Audio is a file, a :class:`Clip`, ``(samples, rate)``, or an array at 16 kHz. A table is a manifest or a
    DataFrame.

    Args:
        method: ``combined``, one of the paper's ``gmm-ubm``, ``svm``, ``svm-eap`` and ``fusion``,
            ``encoder`` alone, or ``ghostvlad``, which trains that network. By default ``combined``, or
            ``fusion`` under the paper's preset.
        preset: ``default`` or ``paper``.
        encoder: For ``combined`` and ``encoder``: ``"campplus"``, ``"shipped"``, ``"none"``, a hub name or
            folder, a :class:`VoiceEncoder`, or a function from samples to a vector. By default CAM++, or
            whisper-base where that cannot be had.
        false_accept_rate: The share of impostors' trials that the threshold is to let through.
        epochs: For ``ghostvlad``.
        seed: Fixes all that is random.
        device: Where the UBM and GhostVLAD are trained, and pretrained encoders run.

    Attributes:
        calibration_: Fusion weights, the threshold, and the error rates on held-out speakers.
        system_: The front end, the scorers and all else that was fitted.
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

    def fit(self, table: Source, column: Columns | None = None) -> Self:
        """Train on a table's speakers, except those of its test split, and fit the threshold.

        ``column`` names the table's headers, as for :func:`~speakergraph.load_corpus`.

        Raises:
            InputError: Among others, if the system would reject nine in ten true speakers.
        """
        from speakergraph.speaker import training  # scikit-learn is slow to load

        self._check_options()
        listing = training.development_rows(read_listing(table, column=column))
        encoder: AudioEncoder | None = None
        unheard = None
        if self.method == "ghostvlad":
            unheard = training.unheard_speakers(listing, self.seed)
            settings = NetworkTraining() if self.epochs is None else NetworkTraining(epochs=self.epochs)
            heard = listing.where(~listing.rows["speaker"].isin(unheard))
            encoder = training.train_voice_encoder(heard, settings, self.seed, self.device)
        elif self.encoder is not None:
            encoder = open_encoder(self.encoder, self.device)
        elif "encoder" in METHODS[self.method]:
            encoder = default_encoder(self.device, fallback=DEFAULT_AUDIO_MODEL)
        [system] = training.train_systems(
            listing,
            [self.method],
            PRESETS[self.preset],
            encoder,
            self.false_accept_rate,
            self.seed,
            self.device,
            unheard,
        )
        _check_usable(system.calibration, listing.source)
        return self._use(system, None)

    def _use(self, system: System, store: Path | None) -> Self:
        self._system, self._store = system, EnrolmentStore(store, system.fingerprint())
        return self

    def _check_options(self) -> None:
        check_choice("method", self.method, METHODS)
        choose_device(self.device)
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
            raise InputError("The method encoder needs one. Name campplus, shipped or a model.")
        if self.epochs is not None and (self.method != "ghostvlad" or self.epochs < 1):
            raise InputError("Epochs are for the method ghostvlad alone, and must be at least 1.")

    @property
    def system_(self) -> System:
        if not hasattr(self, "_system"):
            raise InputError(
                "This verifier is not trained. Call fit, or get the ready one from SpeakerVerifier.load()."
            )
        return self._system

    @property
    def calibration_(self) -> Calibration:
        return self.system_.calibration

    @property
    def _enrolments(self) -> EnrolmentStore:
        self.system_  # noqa: B018 (it raises before training)
        return self._store

    def save(self, folder: StrPath) -> None:
        """Write the system and its enrolments to a new folder. Later enrolments are kept there too."""
        with atomic_folder(folder) as partial:
            self.system_.write(partial, {"method": self.method, "preset": self.preset})
            copy = EnrolmentStore(partial / STORE, self._store.system)
            for name, enrolment in self._store.all().items():
                with copy.writing():
                    copy.put(name, enrolment)
        self._store = EnrolmentStore(Path(folder).resolve() / STORE, self._store.system)

    @classmethod
    def load(
        cls,
        folder: StrPath | None = None,
        store: StrPath | None = None,
        encoder: EncoderChoice | None = None,
        device: str | None = None,
    ) -> Self:
        """Open a saved system, or with no ``folder`` the ready verifier.

        Args:
            folder: What :meth:`save` wrote.
            store: The folder of enrolments. By default ``enrolments`` inside ``folder``, or for the ready
                verifier inside the user's data folder.
            encoder: The function that the system was trained with, or where its model has moved to.
            device: Where a pretrained encoder runs. By default a GPU if there is one.
        """
        if folder is None:
            campplus = reopen_encoder(
                {"name": CAMPlusPlusEncoder.NAME}, "The ready verifier", encoder, device
            )
            return cls("encoder")._use(System.ready(campplus), Path(store or default_folder()).absolute())
        saved = read_settings(folder, KIND, VERSION)
        self = cls(
            saved["method"], saved["preset"], false_accept_rate=saved["calibration"]["false_accept_rate"]
        )
        return self._use(
            System.read(folder, saved, encoder, device), Path(store or Path(folder) / STORE).absolute()
        )

    def speakers(self) -> dict[str, int]:
        """Each enrolled speaker's number of clips."""
        return {name: len(enrolment["digests"]) for name, enrolment in self._enrolments.all().items()}

    def enroll(self, speaker: str, audio: Audio | Sequence[Audio], force: bool = False) -> dict[str, int]:
        """Add clips to a speaker, who may be new, and return their number of clips. None is added twice.

        Clips that do not sound like the speaker's earlier ones are refused, unless ``force`` is true.
        """
        return enrol_clips(self.system_, self._store, {speaker_name(speaker): as_clips(audio)}, force)

    def enroll_table(
        self, table: Source, force: bool = False, column: Columns | None = None
    ) -> dict[str, int]:
        """Enrol every speaker of a table with the columns ``speaker`` and ``path``."""
        rows = read_listing(table, column=column).rows
        clips = {name: list(own["clip"]) for name, own in rows.groupby(rows["speaker"].map(speaker_name))}
        return enrol_clips(self.system_, self._store, clips, force)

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

    def _decide(self, enrolments: dict[str, Enrolment], audio: Audio) -> Decision:
        system, threshold = self.system_, self.calibration_.threshold_among(len(enrolments))
        [features] = system.front_end.hear([as_clip(audio)])
        if features is None:
            return Decision(None, REFUSED, threshold, TOO_LITTLE_SPEECH)
        scores, is_trusted = system.verdicts(system.evidence(list(enrolments.values()), [features]))
        best = int(scores.argmax())
        score = float(scores[best, 0])
        if not is_trusted[best, 0]:
            return Decision(None, score, threshold, UNFAMILIAR)
        return Decision(list(enrolments)[best] if score > threshold else None, score, threshold)

    def score(
        self,
        enroll: Source,
        probes: Source,
        emotions: Sequence[str] | None = None,
        column: Columns | None = None,
    ) -> pd.DataFrame:
        """Score every probe against every speaker of ``enroll``. Nobody is stored.

        Args:
            enroll: A table with ``speaker`` and ``path``.
            probes: A table with ``path``.
            emotions: Each probe's emotion, true or predicted, for E-Norm. The table's are not used.
            column: The headers of both tables, as for :func:`~speakergraph.load_corpus`.

        Returns:
            ``speaker`` (the model's), the probe's identifying columns, ``score``, ``accepted`` and ``note``.
            ``accepted`` is left out with ``emotions``, since the threshold was fitted without them.
        """
        return score_tables(
            self.system_, read_listing(enroll, True, column), read_listing(probes, False, column), emotions
        )

    def score_pairs(self, pairs: StrPath, root: StrPath | None = None) -> pd.DataFrame:
        """Score a VoxCeleb-style list, whose lines are such as ``1 a.wav b.wav``. The label is optional.

        Args:
            pairs: The list. Each line's first recording enrols, and its second is the probe.
            root: The folder that the paths start from. By default the list's own.

        Returns:
            For each line, ``enroll``, ``probe``, any ``label``, ``score``, ``accepted`` and ``note``.
        """
        return score_pairs(self.system_, Path(pairs), Path(pairs).parent if root is None else Path(root))

    @staticmethod
    def embed(
        audio: Audio | Sequence[Audio], encoder: EncoderChoice | None = None, device: str | None = None
    ) -> np.ndarray:
        """Return one unit vector for each clip, ``[N, d]``; zeros for one with too little speech.

        Args:
            audio: The clips.
            encoder: As for the constructor, or a system that was trained with ``ghostvlad``. By default
                CAM++, or the shipped GhostVLAD where that cannot be had.
            device: Where a pretrained encoder runs.
        """
        if (opened := default_encoder(device) if encoder is None else open_encoder(encoder, device)) is None:
            raise InputError("Embedding needs an encoder. Name campplus, shipped or a model.")
        heard = FrontEnd({}, opened, keeps_pauses=True).hear(as_clips(audio))
        vectors = {row: features[EMBEDDING].ravel() for row, features in enumerate(heard) if features}
        if (matrix := voice_matrix(vectors, len(heard))) is None:
            raise InputError(f"Every clip has {TOO_LITTLE_SPEECH}. Give recordings of speech.")
        return functional.normalize(torch.from_numpy(matrix)).numpy()


def _check_usable(calibration: Calibration, source: str) -> None:
    if (calibration.false_reject_rate or 0) > MOST_FALSE_REJECTS:
        raise InputError(
            f"A system trained on {source} would reject {calibration.false_reject_rate:.0%} of true "
            "speakers, so none was made. Check that each person has one name and each name one person. Or "
            "use the ready verifier, longer clips, another `method`, or a higher `false_accept_rate`."
        )
    if calibration.speakers < ENOUGH_SPEAKERS:
        logger.warning("The threshold rests on only %d speakers, so it is rough.", calibration.speakers)
