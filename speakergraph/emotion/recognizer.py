"""Train, apply, store and load an emotion recogniser."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from speakergraph import storage
from speakergraph.audio.augmentation import Augmentation
from speakergraph.corpus.combining import merged_emotions, merged_probabilities
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.identity import sketches
from speakergraph.corpus.ratings import Ratings
from speakergraph.devices import choose_device, is_first_process
from speakergraph.emotion import work_folder
from speakergraph.emotion.calibration import calibrate
from speakergraph.emotion.conditions import evaluation_graphs
from speakergraph.emotion.graphs import (
    Utterances,
    found_speakers,
    uses_voices,
)
from speakergraph.emotion.inputs import Source
from speakergraph.emotion.neighbours import neighbour_table
from speakergraph.emotion.network import Network
from speakergraph.emotion.processes import launch
from speakergraph.emotion.rating_calibration import calibrate_ratings
from speakergraph.emotion.rating_network import RatingNetwork
from speakergraph.emotion.run_files import CHECKPOINT, KIND, WEIGHTS, is_finished, read_run, write_run
from speakergraph.emotion.run_inputs import run_corpus, run_voice_encoder
from speakergraph.emotion.scoring import (
    LEARNT_PARTS,
    Answers,
    parts_learnt,
    relabelled,
    score_conditions,
    scored_rows,
)
from speakergraph.emotion.session import MEMORY, Session
from speakergraph.emotion.settings import Settings, choose_settings, not_applicable
from speakergraph.emotion.training_set import learnt_parts, training_corpora, training_set
from speakergraph.errors import InputError
from speakergraph.nn.pamfn import PAMFN
from speakergraph.nn.utterance_model import Reading
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

SHIPPED_RUN = Path(__file__).with_name("shipped")
# The shipped run's voices serve only to find speakers, so it takes the best encoder at hand.
DEFAULT_VOICES = {"name": "default"}


class EmotionRecognizer:
    """Learns one-of-many emotions, multi-label emotions or ratings, with SaGMN or one of its baselines.

    Every method that takes ``inputs`` takes a :class:`Corpus` or anything that :func:`load_corpus` reads.

    Args:
        model: ``sagmn``, ``amfn``, ``p-amfn``, ``mfn``, ``graph-mfn`` or ``lf-lstm``.
        preset: ``default``, or ``paper`` for the sizes, optimiser and binary models of Li and Lee (2020).
        device: Where to work. By default a GPU if there is one.
        **settings: Changes to the preset, such as ``seed``, ``epochs`` or ``k``; see :class:`Settings`.

    Attributes:
        emotions_: The names of the emotions, or of the ratings.
        rated_: Whether they are ratings.
        history_: For each epoch, its train loss and its valid loss and UAR or correlation.
    """

    def __init__(
        self, model: str = "sagmn", preset: str = "default", device: str | None = None, **settings: Any
    ):
        self.settings = choose_settings(model, preset, settings)
        self.device = choose_device(device)
        self._network: Network | None = None
        self._record: dict[str, Any] = {}
        self._learnt: dict[str, np.ndarray] = {}
        self._distributed = False

    @property
    def network_(self) -> Network:
        if self._network is None:
            raise InputError("This recogniser has not been trained. Call fit, or EmotionRecognizer.load.")
        return self._network

    @property
    def emotions_(self) -> list[str]:
        return merged_emotions(self._record["emotions"])

    @property
    def rated_(self) -> bool:
        return isinstance(self.network_, RatingNetwork)

    @property
    def history_(self) -> list[dict[str, float]]:
        return self._record["history"]

    def fit(
        self,
        inputs: Source | Sequence[Source],
        out: StrPath | None = None,
        *,
        augmentation: Augmentation | None = None,
        devices: int = 1,
        nodes: int = 1,
    ) -> Self:
        """Learn from the train part, choosing the epoch, calibration and thresholds on the valid part.

        Args:
            inputs: The corpus, or a list of them. Each one's missing valid or test part is drawn by speaker.
            out: A folder for the run. If it holds this same run, finished or not, that is taken up.
            augmentation: Your own rooms and backgrounds for the copies that ``augment`` asks for.
            devices: Processes on each machine, one for each GPU. With several, Lightning starts this program
                again for each.
            nodes: The number of machines.
        """
        corpora = training_corpora(inputs, device=str(self.device))
        for corpus in corpora:
            if reason := not_applicable(self.settings.model, corpus):
                raise InputError(f"{self.settings.model} cannot be trained on {corpus.source}: {reason}.")
        corpora = list(map(learnt_parts, corpora))
        learnt = training_set(
            corpora, self.settings.augment, augmentation or Augmentation(), str(self.device)
        )
        identity, folder = (
            work_folder.identity_of(learnt, asdict(self.settings)),
            None if out is None else Path(out),
        )
        owned = folder if devices * nodes == 1 or is_first_process() else None
        with work_folder.claimed(owned, KIND, identity) if owned else nullcontext():
            if folder and is_finished(folder):
                logger.info("%s already holds this run.", folder)
                self._read(folder)
            else:
                self._train(learnt, folder, devices, nodes)
                self._remember(corpora, identity)
                if owned:
                    self._write(owned)
            if owned:
                (owned / CHECKPOINT).unlink(missing_ok=True)
        return self

    def _train(self, corpus: Corpus, folder: Path | None, devices: int, nodes: int) -> None:
        from speakergraph.emotion.training import Training

        train, valid = (_labelled_part(corpus, part) for part in LEARNT_PARTS)
        learnt_from = Utterances.of(train), Utterances.of(valid)
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.settings.seed)
            network = self._new_network(corpus.widths, len(corpus.emotions), corpus.multi_label, corpus.rated)
            train_graph, valid_graph = (part.graph(self.settings) for part in learnt_from)
            network.standardize.fit(train_graph)
            for member in network.models:
                if isinstance(member, PAMFN):
                    member.fit_background(train_graph)
            training = Training(
                network, self.settings, train_graph, valid_graph, folder and folder / CHECKPOINT
            )
            history = training.run(self.device, devices, nodes)
        if isinstance(network, RatingNetwork):
            calibrate_ratings(network, train_graph, learnt_from[1], self.settings)
        else:
            calibrate(network, train_graph, learnt_from[1], self.settings)
        self._network, self.device = network, network.offset.device
        self._record = {
            "emotions": corpus.emotions,
            "multi_label": network.multi_label,
            "rated": corpus.rated,
            "widths": list(corpus.widths.items()),
            "front_end": corpus.front_end,
            "history": history,
        }

    def _remember(self, corpora: list[Corpus], identity: dict[str, Any]) -> None:
        """Note whom and what the run learnt from, so that it is never scored on them."""
        corpora = [corpus.select(corpus.labelled & (corpus.lengths > 0)) for corpus in corpora]
        self._record |= {
            "identity": identity,
            "has_voice": all(corpus.voice is not None and any(corpus.clips()) for corpus in corpora),
            "speakers": sorted({name for corpus in corpora for name in corpus.table["speaker"]} - {""}),
        }
        rows, parts = (
            np.concatenate(list(map(sketches, corpora))),
            pd.concat(c.table["split"] for c in corpora),
        )
        self._learnt = {part: rows[parts == part] for part in LEARNT_PARTS}

    def _new_network(self, widths: dict[str, int], outputs: int, multi_label: bool, rated: bool) -> Network:
        if rated:
            return RatingNetwork(self.settings, widths, outputs)
        return Network(self.settings, widths, outputs, multi_label)

    def distribute(self, devices: int, nodes: int = 1) -> None:
        """Share later predictions among processes, started as in :meth:`fit`. All get the result."""
        self.device, self._distributed = launch(self.device, devices, nodes), devices * nodes > 1
        self.network_.to(self.device)

    def corpus(self, inputs: Source, alone: bool | None = None, **options: Any) -> Corpus:
        """Read ``inputs`` with this recogniser's front end. ``options`` go to :func:`load_corpus`.

        Give ``alone`` if the corpus is only to be predicted that way, and unused voices are not embedded.
        """

        def needs_voices(ids: pd.Series) -> bool:
            return alone is None or uses_voices(ids, self.settings, alone)

        if self.rated_ and not options.get("ratings"):
            options["ratings"] = Ratings(tuple(self.emotions_), required=False)
        return run_corpus(inputs, self._record, str(self.device), needs_voices, **options)

    def probabilities(self, inputs: Source, alone: bool = False) -> np.ndarray:
        """Return ``[N, C]`` calibrated probabilities, with NaN for a row that has no usable input.

        For ratings, these are the estimates.

        Args:
            inputs: All that is being predicted; the graph is built over it.
            alone: Whether to keep every utterance from seeing any other.
        """
        corpus = self.corpus(inputs, alone)
        if not corpus.lengths.any():
            return _for_every_row(corpus, np.empty((0, len(self.emotions_))))
        return _for_every_row(corpus, self.probabilities_of(self._reading(corpus, alone)))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return class numbers ``[N]``, or for multi-label emotions 0 and 1 in ``[N, C]``; -1 for NaN.

        Estimates of ratings are returned as they are.
        """
        if self.rated_:
            return probabilities
        if self.network_.multi_label:
            return np.where(
                np.isnan(probabilities), -1, probabilities >= self.network_.thresholds.cpu().numpy()
            )
        return np.where(np.isnan(probabilities).any(axis=1), -1, probabilities.argmax(axis=1))

    def predict(self, inputs: Source, alone: bool = False, **options: Any) -> pd.DataFrame:
        """Return one row for each input row, in order.

        The columns are those that identify it, then ``prediction`` (multi-label: 0 or 1 under each emotion),
        ``p_<emotion>``, and ``note`` if any row lacks something. Ratings have one column each, under their
        names. A file that cannot be read costs only its own rows. Unless ``alone``, ``speaker`` also names
        those who were found by their voices. ``options``, such as ``speaker_count``, ``turns`` and
        ``transcribe``, go to :func:`load_corpus`.
        """
        corpus = self.corpus(inputs, alone, mark_faults=True, **options)
        if not alone and not (speakers := found_speakers(corpus)).equals(corpus.table["speaker"]):
            shown = list(dict.fromkeys([*corpus.identifying, "speaker"]))
            corpus = replace(corpus, table=corpus.table.assign(speaker=speakers), identifying=shown)
        answers = pd.DataFrame(self.columns(self.probabilities(corpus, alone)))
        notes = corpus.table[["note"] if (corpus.table["note"] != "").any() else []]
        return pd.concat([corpus.table[corpus.identifying], answers, notes], axis=1)

    def columns(self, probabilities: np.ndarray) -> dict[str, Any]:
        """Return the columns that :meth:`predict` makes of :meth:`probabilities`, by name."""
        decided, emotions = self.decide(probabilities), self.emotions_
        if self.rated_:
            return dict(zip(emotions, decided.T, strict=True))
        chances = {f"p_{name}": column for name, column in zip(emotions, probabilities.T, strict=True)}
        if self.network_.multi_label:
            said = (pd.arrays.IntegerArray(column.astype(np.int64), column < 0) for column in decided.T)
            return dict(zip(emotions, said, strict=True)) | chances
        return {"prediction": np.array([*emotions, np.nan], object)[decided], **chances}

    def session(self, memory: int = MEMORY, **options: Any) -> Session:
        """Begin a live conversation, whose utterances are given one at a time; see :class:`Session`."""
        voice_encoder = partial(run_voice_encoder, self._record, str(self.device))
        return Session(self, self._record["front_end"], voice_encoder, memory, **options)

    def neighbours(self, inputs: Source) -> pd.DataFrame:
        """Return a row for each utterance that a prediction listened to, with its weight in the convolution.

        ``row`` and ``neighbour_row`` count input rows from 0. Only neighbours of the ``same_speaker``, given
        or found, move the speaker gate. A dense adjacency hears everyone; its heaviest edges are listed.
        """
        return neighbour_table(self.corpus(inputs, alone=False), self.settings)

    def memory(self, inputs: Source) -> np.ndarray:
        """Return each utterance's final memory ``[N, width]``; with a model per emotion, the first one's."""
        corpus = self.corpus(inputs, alone=False)
        return _for_every_row(corpus, self._reading(corpus, alone=False).memory.cpu().numpy())

    def evaluate(self, inputs: Source, split: str = "test") -> dict[str, Any]:
        """Score one part of a labelled corpus, or ``"all"`` of it, less any rows that were trained on.

        Returns:
            What :func:`speakergraph.metrics.emotion.emotion_metrics` or
            :func:`speakergraph.metrics.ratings.rating_metrics` gives with every row predicted at once, and
            under ``conditions`` the same for each condition that applies.
        """
        corpus = self.corpus(inputs)
        learnt = parts_learnt(corpus, self._learnt, self._record)
        corpus = scored_rows(corpus, split, learnt, self._record["speakers"])
        corpus = relabelled(corpus, self.emotions_, self.network_.multi_label, self.rated_)
        return score_conditions(corpus, self.answers(corpus))

    def answers(self, corpus: Corpus) -> dict[str, Answers]:
        """Return the decisions and probabilities in each condition, for a corpus with the run's labels."""
        graphs, answers = evaluation_graphs(Utterances.of(corpus), self.settings), {}
        for name, reading in zip(graphs, self.network_.read(graphs.values()), strict=True):
            probabilities = _for_every_row(corpus, self.probabilities_of(reading))
            answers[name] = Answers(self.decide(probabilities), probabilities)
        return answers

    def save(self, folder: StrPath) -> None:
        """Write all that is needed to predict to a new ``folder``."""
        with storage.atomic_folder(folder) as staging:
            self._write(staging)

    @classmethod
    def load(cls, folder: StrPath | None = None, device: str | None = None) -> Self:
        """Open a stored run; by default the shipped one, which knows six emotions."""
        self = cls(device=device)._read(Path(folder or SHIPPED_RUN))
        if not folder:
            self._record["front_end"]["voice"] = DEFAULT_VOICES
        return self

    def probabilities_of(self, reading: Reading) -> np.ndarray:
        """Return ``[N, C]`` calibrated probabilities for what ``network_`` has read."""
        return merged_probabilities(self.network_.probabilities(reading), self._record["emotions"])

    def _reading(self, corpus: Corpus, alone: bool) -> Reading:
        utterances = Utterances.of(corpus)
        graph = utterances.alone(self.settings) if alone else utterances.graph(self.settings)
        return next(self.network_.read([graph], self._distributed))

    def _write(self, folder: Path) -> None:
        weights = {name: value.cpu().numpy() for name, value in self.network_.state_dict().items()}
        write_run(folder, self._record, weights, self._learnt)

    def _read(self, folder: Path) -> Self:
        record, weights, learnt = read_run(folder)
        self.settings = Settings.stored(record["identity"]["settings"])
        with torch.random.fork_rng(devices=[]):
            network = self._new_network(
                dict(record["widths"]),
                len(record["emotions"]),
                record["multi_label"],
                record.get("rated", False),
            )
        try:
            network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        except RuntimeError as error:
            raise storage.damaged(folder, f"{WEIGHTS} belongs to another run") from error
        self._network, self._record, self._learnt = network.to(self.device), record, learnt
        return self


def _labelled_part(corpus: Corpus, part: str) -> Corpus:
    in_part = (corpus.table["split"] == part).to_numpy()
    usable = in_part & corpus.labelled & (corpus.lengths > 0)
    left_out = f"; {(in_part & ~usable).sum():,} with no input or no label are left out" * bool(
        (in_part & ~usable).any()
    )
    logger.info("%s: %s utterances%s.", part.capitalize(), f"{usable.sum():,}", left_out)
    return corpus.select(usable)


def _for_every_row(corpus: Corpus, values: np.ndarray) -> np.ndarray:
    """Spread the values of the rows that have input over all rows, with NaN for the rest."""
    result = np.full((len(corpus), values.shape[1]), np.nan, np.float32)
    result[corpus.lengths > 0] = values
    return result
