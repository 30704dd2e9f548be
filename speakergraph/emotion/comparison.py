"""Every model on one corpus, over several seeds: the SaGMN paper's Table 1 and Figure 2."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speakergraph import storage
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.splits import PARTS
from speakergraph.emotion import work_folder
from speakergraph.emotion.comparators import COMPARATORS, comparator_decisions, lacks_frames
from speakergraph.emotion.graphs import Utterances, split_corpus
from speakergraph.emotion.inputs import Source, labelled_corpus
from speakergraph.emotion.projection import graph_sample, project_memory
from speakergraph.emotion.recognizer import EmotionRecognizer
from speakergraph.emotion.settings import MODELS, choose_settings, not_applicable
from speakergraph.errors import InputError
from speakergraph.graph.statistics import graph_statistics
from speakergraph.metrics.emotion import emotion_metrics, uar_gain_interval
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

KIND = "comparison"
SYSTEMS = (*COMPARATORS, *MODELS)
PAIR = ("amfn", "sagmn")
_FEWEST_PROJECTED = 5


class Comparison(NamedTuple):
    """The outcome of :func:`compare`.

    Attributes:
        results: What ``results.json`` holds. ``systems`` maps each name to the reason why it is
            ``not_applicable``, or to its ``runs`` and the ``mean`` and ``deviation`` of their scores.
        pictures: A sample of the test ``graph``, and a projection of the ``memory`` of AMFN and SaGMN.
    """

    results: dict[str, Any]
    pictures: dict[str, Any]


def check_request(
    out: StrPath, models: Sequence[str], seeds: int, preset: str, settings: dict[str, Any]
) -> None:
    """Refuse what can be refused before the input is read."""
    if unknown := [name for name in models if name not in SYSTEMS]:
        raise InputError(f"There is no model {unknown[0]!r}. Choose among {', '.join(SYSTEMS)}.")
    if seeds < 1 or not models:
        raise InputError(f"A comparison needs a model and a seed, but got {len(models)} and {seeds}.")
    choose_settings("sagmn", preset, settings)
    work_folder.check_usable(Path(out), KIND)


def compare(
    inputs: Source,
    out: StrPath,
    *,
    models: Sequence[str] = SYSTEMS,
    seeds: int = 3,
    preset: str = "default",
    **settings: Any,
) -> Comparison:
    """Train and test each model with each seed, and write ``results.json``.

    Work already in ``out`` is taken up, so a later call can resume, or add models or seeds. Other data or
    settings are refused. Each network is kept as a run in ``runs/<model>-seed<N>``.

    Args:
        inputs: A labelled corpus. A missing valid or test part is drawn by speaker, the same for all.
        out: The folder.
        models: Any of ``SYSTEMS``.
        seeds: How many, from 0.
        preset: As for :class:`EmotionRecognizer`; so are ``settings``.
    """
    check_request(out, models, seeds, preset, settings)
    given = labelled_corpus(inputs)
    work = _Work(split_corpus(given), Path(out), preset, settings)
    reasons = {
        name: lacks_frames(given) if name in COMPARATORS else not_applicable(name, given)
        for name in SYSTEMS
        if name in models
    }
    if all(reasons.values()):
        raise InputError(f"{models[0]} cannot be trained on {given.source}: {reasons[models[0]]}.")

    identity = work_folder.identity_of(work.corpus, {"preset": preset, **work.shared_settings})
    with work_folder.claimed(work.folder, KIND, identity):
        runs: dict[str, list[dict[str, Any]]] = {name: [] for name, reason in reasons.items() if not reason}
        for seed in range(seeds):
            for name in runs:
                runs[name].append(work.outcome(name, seed))
        results = {
            **work.description(),
            "seeds": seeds,
            "majority": next(iter(runs.values()))[0]["scores"]["majority"],
            "systems": {
                name: {"not_applicable": reason} if reason else _summary(runs[name])
                for name, reason in reasons.items()
            },
            "gain": work.gain(runs),
        }
        storage.write_json(work.folder / "results.json", results)
    memory = {name: runs[name][0]["memory"] for name in PAIR if name in runs and "memory" in runs[name][0]}
    return Comparison(
        results, {"graph": graph_sample(work.graph, list(work.utterances.ids)), "memory": memory}
    )


class _Work:
    """One corpus, split, and the folder in which each finished run's outcome is kept."""

    def __init__(self, corpus: Corpus, folder: Path, preset: str, settings: dict[str, Any]) -> None:
        self.corpus, self.folder, self.preset, self.settings = corpus, folder, preset, settings
        self.test = corpus.select((corpus.table["split"] == "test").to_numpy())
        self.heard = self.test.lengths > 0
        self.y = np.asarray(self.test.y)[self.heard]
        self.utterances = Utterances.of(self.test)
        chosen = choose_settings("sagmn", preset, settings)
        self.shared_settings = {
            key: value for key, value in asdict(chosen).items() if key not in ("model", "seed")
        }
        # A dense adjacency has no edges of its own, so the report shows the default sparse graph.
        self.graph = self.utterances.graph(chosen if chosen.k else choose_settings("sagmn", "default", {}))

    def outcome(self, name: str, seed: int) -> dict[str, Any]:
        folder = self.folder / "outcomes"
        run = f"{name}-seed{seed}"
        if not (folder / f"{run}.json").exists():
            logger.info("%s, seed %d", name, seed)
            outcome = self._comparator(name, seed) if name in COMPARATORS else self._network(name, seed, run)
            storage.write_settings(folder, run, work_folder.VERSION, {"seed": seed, **outcome})
        return storage.read_settings(folder, run, work_folder.VERSION)

    def description(self) -> dict[str, Any]:
        corpus = self.corpus
        usable = corpus.table[corpus.labelled & (corpus.lengths > 0)]
        parts = {part: usable[usable["split"] == part] for part in PARTS}
        return {
            "source": "/".join(Path(corpus.source).parts[-2:]),
            "emotions": corpus.emotions,
            "multi_label": self.y.ndim == 2,
            "widths": corpus.widths,
            "front_end": corpus.front_end,
            "parts": {
                part: {"utterances": len(rows), "speakers": len(set(rows["speaker"]) - {""})}
                for part, rows in parts.items()
            },
            "left_out": len(corpus) - sum(map(len, parts.values())),
            "preset": self.preset,
            "settings": self.shared_settings,
            "graph": graph_statistics(self.graph),
        }

    def gain(self, runs: dict[str, list[dict[str, Any]]]) -> dict[str, float] | None:
        """SaGMN's UAR less AMFN's. One test speaker gives no interval."""
        if not all(name in runs for name in PAIR):
            return None
        theirs, ours = ([run["decisions"] for run in runs[name]] for name in PAIR)
        interval = uar_gain_interval(self.y, ours, theirs, self.utterances.speaker)
        return (
            interval._asdict() if len(set(self.utterances.speaker)) > 1 else {"estimate": interval.estimate}
        )

    def _network(self, name: str, seed: int, run: str) -> dict[str, Any]:
        recognizer = EmotionRecognizer(name, self.preset, **{**self.settings, "seed": seed})
        recognizer.fit(self.corpus, self.folder / "runs" / run)
        outcome = {"scores": recognizer.evaluate(self.test), "history": recognizer.history_}
        if name in PAIR:
            outcome["decisions"] = recognizer.decide(recognizer.probabilities(self.test))[self.heard].tolist()
            if seed == 0 and self.test.voice is not None and len(self.y) >= _FEWEST_PROJECTED:
                outcome["memory"] = project_memory(recognizer.memory(self.test)[self.heard], self.graph)
        return outcome

    def _comparator(self, name: str, seed: int) -> dict[str, Any]:
        decisions = comparator_decisions(name, self.corpus, seed)[self.heard]
        return {"scores": emotion_metrics(self.y, decisions, None, self.corpus.emotions)}


def _summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    scores = [run["scores"] for run in runs]
    return {
        "mean": _over_runs(scores, np.mean),
        "deviation": _over_runs(scores, lambda values: np.std(values, ddof=1)) if len(runs) > 1 else None,
        "runs": [{key: run[key] for key in ("seed", "scores", "history") if key in run} for run in runs],
    }


def _over_runs(scores: list[dict[str, Any]], statistic: Any) -> dict[str, Any]:
    """Apply ``statistic`` to every fraction in the runs' scores, keeping their nesting."""
    result: dict[str, Any] = {}
    for key, first in scores[0].items():
        values = [each[key] for each in scores]
        if isinstance(first, float):
            result[key] = float(statistic(values))
        elif isinstance(first, dict) and not (key == "majority" and "confusion" in scores[0]):
            result[key] = _over_runs(values, statistic)
    return result
