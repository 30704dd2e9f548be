"""The tables of a comparison, for the terminal and the page alike."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import pandas as pd

from speakergraph.report.export import Number
from speakergraph.report.terminal import METRIC_NAMES, RATING_METRIC_NAMES

SYSTEM_NAMES = {
    "gmm": "GMM",
    "supervector-svm": "Supervector SVM",
    "lf-lstm": "LF-LSTM",
    "mfn": "MFN",
    "graph-mfn": "Graph-MFN",
    "amfn": "AMFN",
    "p-amfn": "P-AMFN",
    "sagmn": "SaGMN",
}
Results = Mapping[str, Any]


class Tables:
    """Formats ``results``: emotions' scores as percentages, and ratings' as they are.

    Attributes:
        systems: Those that were trained.
        metrics: The key and the name of each score.
        main: The key of the score that has intervals.
        baseline: The name of the constant answer.
    """

    def __init__(self, results: Results) -> None:
        self.results, self.rated = results, results["rated"]
        self.systems = {name: system for name, system in results["systems"].items() if "runs" in system}
        self.metrics = RATING_METRIC_NAMES if self.rated else METRIC_NAMES
        self.main, self.main_name = next(iter(self.metrics.items()))
        self.factor, self.form = (1, ".3f") if self.rated else (100, ".1f")
        self.baseline = "Always the mean" if self.rated else "Always the majority"
        self.rows = {self.baseline: {"mean": results["always_mean" if self.rated else "majority"]}}
        self.rows |= {SYSTEM_NAMES[name]: system for name, system in self.systems.items()}

    def number(self, value: float, sign: str = "") -> Number:
        return Number(self.factor * value, sign + self.form)

    def spread(self, system: Mapping[str, Any], *keys: str) -> Number | None:
        """The score at ``keys`` in a system's, with its deviation over seeds if there are several."""
        mean, deviation = (
            reduce(lambda scores, key: scores and scores.get(key), keys, system.get(part))
            for part in ("mean", "deviation")
        )
        if not isinstance(mean, float):
            return None
        return Number(self.factor * mean, self.form, deviation and self.factor * deviation)

    def interval(self, interval: Mapping[str, Any] | None, sign: str = "") -> Number | None:
        if not interval or interval["low"] is None:
            return None
        return Number(self.factor * interval["low"], sign + self.form, high=self.factor * interval["high"])

    def totals(self) -> pd.DataFrame:
        columns = self.metrics if self.rated else {**self.metrics, "ece": "ECE"}
        table = self._by_system("model", {name: (key,) for key, name in columns.items()})
        table.insert(
            2, "95% interval", pd.Series([self.interval(row.get("interval")) for row in self.rows.values()])
        )
        return table.dropna(axis=1, how="all")

    def by_label(self, metric: str) -> pd.DataFrame:
        """One score for each emotion or rating."""
        group = "per_rating" if self.rated else "per_emotion"
        return self._by_system(
            self.metrics[metric], {name: (group, name, metric) for name in self.results["emotions"]}
        )

    def mmsa(self) -> pd.DataFrame:
        """The measures that MMSA prints. It is empty unless a rating is a sentiment on MOSEI's scale."""
        for name, scores in self.rows[self.baseline]["mean"].get("per_rating", {}).items():
            if "mmsa" in scores:
                return self._by_system(
                    "model", {key: ("per_rating", name, "mmsa", key) for key in scores["mmsa"]}
                )
        return pd.DataFrame()

    def conditions(self) -> pd.DataFrame:
        """The main score of AMFN and SaGMN under each condition. It is empty if neither was trained."""
        pair = {name: system for name, system in self.systems.items() if name in ("amfn", "sagmn")}
        rows = []
        for condition in next(iter(pair.values()))["mean"]["conditions"] if pair else ():
            # Speakers keep to one level of one rating, so only that is scored.
            rating = condition.removeprefix("one level of ")
            keys = ("conditions", condition, *("per_rating", rating) * (rating != condition), self.main)
            row = {SYSTEM_NAMES[name]: self.spread(system, *keys) for name, system in pair.items()}
            if (theirs := row.get("AMFN")) and (ours := row.get("SaGMN")):
                row["gain"] = Number(ours.value - theirs.value, f"+{self.form}")
            rows.append({"condition": condition, **row})
        return pd.DataFrame(rows)

    def speakers(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"speaker": speaker["speaker"] or "unknown", "utterances": speaker["count"]}
            | {SYSTEM_NAMES[name]: self.number(score) for name, score in speaker["scores"].items()}
            for speaker in self.results["speakers"]
        )

    def protocol(self) -> str:
        count, parts = self.results["parts"]["test"]["utterances"], self.results["cross_validation_parts"]
        speakers = len(self.results["speakers"])
        if parts:
            return (
                f"{count:,} utterances of {speakers:,} speakers, cross-validated by speaker in {parts} parts"
            )
        return f"{count:,} test utterances of {speakers:,} speaker{'s' * (speakers != 1)}"

    def gain_sentence(self) -> str:
        """What the graph gains, and whether the speakers suffice to say so. It is empty without the pair."""
        if not (gain := self.results["gain"]):
            return ""
        sentence = f"SaGMN's {self.main_name} less AMFN's is {self.number(gain['estimate'], '+')}"
        if gain["low"] is None:
            return f"{sentence}. One test speaker gives no interval, so that says nothing of others."
        doubt = " That includes 0, so these speakers do not show a difference." * (
            gain["low"] <= 0 <= gain["high"]
        )
        over = f"over {len(self.results['speakers']):,} speakers"
        return f"{sentence} (95% interval {self.interval(gain, '+')}, {over}).{doubt}"

    def not_applicable(self) -> list[str]:
        """A sentence for each system that was not trained."""
        return [
            f"{SYSTEM_NAMES[name]} is not applicable: {system['not_applicable']}."
            for name, system in self.results["systems"].items()
            if name not in self.systems
        ]

    def _by_system(self, heading: str, columns: Mapping[str, tuple[str, ...]]) -> pd.DataFrame:
        rows = [
            [name, *(self.spread(row, *keys) for keys in columns.values())] for name, row in self.rows.items()
        ]
        return pd.DataFrame(rows, columns=[heading, *columns])


def graph_table(statistics: Mapping[str, Any]) -> pd.DataFrame:
    """What ``graph_statistics`` returned."""

    def share(key: str) -> str | None:
        return None if statistics[key] is None else f"{statistics[key]:.1%}"

    rows = {
        "utterances": f"{statistics['utterances']:,}",
        "speakers": f"{statistics['speakers']:,}",
        "edges": f"{statistics['edges']:,}",
        "neighbours per utterance": f"{statistics['edges'] / statistics['utterances']:.1f}",
        "utterances with no neighbour": f"{statistics['without_neighbours']:,}",
        "connected components": f"{statistics['components']:,}",
        "edges within a speaker": share("same_speaker"),
        "edges between equal labels": share("same_emotion"),
        "the same, by chance": share("same_emotion_by_chance"),
    }
    return pd.DataFrame(list(rows.items()), columns=["", "value"])
