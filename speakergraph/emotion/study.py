"""Systems trained and tested on the same splits of a corpus, with their test predictions pooled."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speakergraph import storage
from speakergraph.corpus.corpus import Corpus
from speakergraph.corpus.splits import PARTS
from speakergraph.emotion.comparators import comparator_decisions
from speakergraph.emotion.graphs import Utterances, found_speakers
from speakergraph.emotion.projection import graph_sample, project_memory
from speakergraph.emotion.recognizer import EmotionRecognizer
from speakergraph.emotion.scoring import Answers, score, score_conditions
from speakergraph.emotion.settings import choose_settings
from speakergraph.graph.statistics import graph_statistics
from speakergraph.metrics.emotion import uars
from speakergraph.metrics.intervals import Jackknife, Totals
from speakergraph.metrics.ratings import concordance
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

PAIR = ("amfn", "sagmn")
BASELINES = ("majority", "always_mean")
_FEWEST_PROJECTED, _MOST_SCATTERED = 5, 2000
Outcome = dict[str, Any]


class Comparison(NamedTuple):
    """All that a report shows.

    Attributes:
        results: What ``results.json`` holds. ``systems`` maps each name to the reason why it is
            ``not_applicable``, or to its ``runs``, the ``mean`` and ``deviation`` of their scores, and the
            ``interval`` of its UAR or concordance. ``gain`` is SaGMN's less AMFN's.
        pictures: A sample of the test ``graph``, a projection of the ``memory`` of AMFN and SaGMN, and for
            ratings a sample of the last system's ``estimates``.
    """

    results: dict[str, Any]
    pictures: dict[str, Any]

    def save(self, folder: Path) -> None:
        for name, content in self._asdict().items():
            storage.write_json(folder / f"{name}.json", content)

    @classmethod
    def load(cls, folder: StrPath) -> "Comparison":
        """Read the outcome of ``compare`` or ``cross_validate`` from their folder."""
        return cls(*(json.loads((Path(folder) / f"{name}.json").read_bytes()) for name in cls._fields))


class Study:
    """Trains on each split, and scores the test rows of all as one.

    Args:
        splits: One corpus with every row in a part, or several that differ only in that.
        preset: As for :class:`EmotionRecognizer`; so are ``settings``.

    Attributes:
        rows: For each split, its test rows.
        test: Those rows of the corpus, split by split.
    """

    def __init__(self, splits: Sequence[Corpus], preset: str, settings: Mapping[str, Any]) -> None:
        self.splits, self.preset, self.settings = splits, preset, settings
        self.rows = [np.flatnonzero(split.table["split"] == "test") for split in splits]
        self.test = splits[0].select(np.concatenate(self.rows))
        self._heard = self.test.lengths > 0
        self._y = np.asarray(self.test.y)[self._heard]
        self._part = np.repeat(np.arange(len(splits)), list(map(len, self.rows)))[self._heard]
        utterances = Utterances.of(replace(self.test, y=None) if self.test.rated else self.test)
        self._jackknife = Jackknife(utterances.speaker)
        self._names = found_speakers(self.test)[self._heard].to_numpy()
        self._first_rows = np.unique(utterances.speaker, return_index=True)[1]
        chosen = choose_settings("sagmn", preset, settings)
        self.shared_settings = {
            key: value for key, value in asdict(chosen).items() if key not in ("model", "seed")
        }
        # A dense adjacency has no edges of its own, so the report shows the default sparse graph.
        self._graph = utterances.graph(chosen if chosen.k else choose_settings("sagmn", "default", {}))

    def fit(self, model: str, seed: int, folder: Path | None) -> list[EmotionRecognizer]:
        """Train a run on each split: in ``folder``, or with several in its ``part-N``."""
        recognizers = []
        for part, split in enumerate(self.splits, start=1):
            out = folder
            if len(self.splits) > 1:
                logger.info("Part %d of %d", part, len(self.splits))
                out = folder and folder / f"part-{part}"
            recognizer = EmotionRecognizer(model, self.preset, **{**self.settings, "seed": seed})
            recognizers.append(recognizer.fit(split, out))
        return recognizers

    def network_outcome(self, recognizers: Sequence[EmotionRecognizer]) -> Outcome:
        """Score what :meth:`fit` returned."""
        parts = [
            recognizer.answers(split.select(rows))
            for recognizer, split, rows in zip(recognizers, self.splits, self.rows, strict=True)
        ]
        answers = {
            name: Answers(*map(np.concatenate, zip(*(part[name] for part in parts), strict=True)))
            for name in parts[0]
        }
        settings = recognizers[0].settings
        outcome = {
            "seed": settings.seed,
            "scores": score_conditions(self.test, answers),
            "decisions": answers["whole speaker"].decisions[self._heard].tolist(),
            "history": [epoch for recognizer in recognizers for epoch in recognizer.history_],
        }
        # The memories of different runs share no space.
        if len(recognizers) == 1 and settings.model in PAIR and settings.seed == 0 and self._shows_voices():
            outcome["memory"] = project_memory(recognizers[0].memory(self.test)[self._heard], self._graph)
        return outcome

    def comparator_outcome(self, name: str, seed: int) -> Outcome:
        decisions = np.concatenate([comparator_decisions(name, split, seed) for split in self.splits])
        decisions = decisions[self._heard]
        scores = score(self.test.select(self._heard), Answers(decisions))
        return {"seed": seed, "scores": scores, "decisions": decisions.tolist()}

    def comparison(self, runs: Mapping[str, list[Outcome]], reasons: Mapping[str, str]) -> Comparison:
        """Summarise each system's ``runs``, beside the ``reasons`` why others were not trained."""
        jackknife, first = self._jackknife, next(iter(runs.values()))
        spread = {name: self._main_score(outcomes, jackknife.totals) for name, outcomes in runs.items()}
        systems = {
            name: _summary(outcomes)
            | {"interval": jackknife.interval(spread[name], -self.test.rated, 1.0)._asdict()}
            for name, outcomes in runs.items()
        }
        has_pair = all(name in runs for name in PAIR)
        results = {
            **self._description(),
            "seeds": len(first),
            **{name: first[0]["scores"][name] for name in BASELINES if name in first[0]["scores"]},
            "systems": systems | {name: {"not_applicable": reason} for name, reason in reasons.items()},
            "gain": jackknife.interval(spread["sagmn"] - spread["amfn"])._asdict() if has_pair else None,
            "speakers": self._speakers(runs),
        }
        pictures: dict[str, Any] = {
            "graph": graph_sample(self._graph, list(self._names)),
            "memory": {
                name: outcomes[0]["memory"] for name, outcomes in runs.items() if "memory" in outcomes[0]
            },
        }
        if self.test.rated:
            shown = np.random.default_rng(0).permutation(len(self._y))[:_MOST_SCATTERED]
            pairs = np.stack([self._y, list(runs.values())[-1][0]["decisions"]], axis=2)[shown].swapaxes(0, 1)
            pictures["estimates"] = [each[~np.isnan(each[:, 0])].tolist() for each in pairs]
        return Comparison(results, pictures)

    def _shows_voices(self) -> bool:
        is_varied = len(self._y) >= _FEWEST_PROJECTED and len(self._jackknife.speakers) > 1
        return is_varied and self.test.voice is not None

    def _main_score(self, outcomes: list[Outcome], totals: Totals) -> np.ndarray:
        """The UAR or concordance of each set of rows that ``totals`` sums, as the mean of the seeds."""
        measure = concordance if self.test.rated else uars
        return np.mean([measure(self._y, outcome["decisions"], totals) for outcome in outcomes], axis=0)

    def _speakers(self, runs: Mapping[str, list[Outcome]]) -> list[dict[str, Any]]:
        by_speaker = self._jackknife.by_speaker
        scores = {name: self._main_score(outcomes, by_speaker) for name, outcomes in runs.items()}
        counts = by_speaker(self.test.labelled[self._heard])
        return [
            {
                "speaker": self._names[row],
                "part": int(self._part[row]) + 1,
                "count": int(counts[at]),
                "scores": {name: float(each[at]) for name, each in scores.items()},
            }
            for at, row in enumerate(self._first_rows)
            if counts[at]
        ]

    def _description(self) -> dict[str, Any]:
        corpus, is_pooled = self.splits[0], len(self.splits) > 1
        usable = corpus.labelled & (corpus.lengths > 0)
        parts = {part: corpus.table[usable & (corpus.table["split"] == part)] for part in PARTS}
        if is_pooled:
            parts = {"test": self.test.table[self.test.labelled & self._heard]}
        return {
            "source": "/".join(Path(corpus.source).parts[-2:]),
            "emotions": corpus.emotions,
            "multi_label": corpus.multi_label,
            "rated": corpus.rated,
            "widths": corpus.widths,
            "front_end": corpus.front_end,
            "cross_validation_parts": len(self.splits) if is_pooled else None,
            "parts": {
                part: {"utterances": len(rows), "speakers": len(set(rows["speaker"]) - {""})}
                for part, rows in parts.items()
            },
            "left_out": len(corpus) - sum(map(len, parts.values())),
            "preset": self.preset,
            "settings": self.shared_settings,
            "graph": graph_statistics(self._graph),
        }


def _summary(runs: list[Outcome]) -> dict[str, Any]:
    scores = [run["scores"] for run in runs]
    return {
        "mean": _over_runs(scores, np.mean),
        "deviation": _over_runs(scores, lambda values: np.std(values, ddof=1)) if len(runs) > 1 else None,
        "runs": [{key: run[key] for key in ("seed", "scores", "history") if key in run} for run in runs],
    }


def _over_runs(scores: list[dict[str, Any]], statistic: Callable[[list[float]], Any]) -> dict[str, Any]:
    """Apply ``statistic`` to every fraction in the runs' scores, keeping their nesting."""
    result: dict[str, Any] = {}
    for key, first in scores[0].items():
        values = [each[key] for each in scores]
        if isinstance(first, float):
            result[key] = float(statistic(values))
        elif isinstance(first, dict) and not (key in BASELINES and "left_out" in scores[0]):
            result[key] = _over_runs(values, statistic)
    return result
