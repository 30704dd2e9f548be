"""The tables of a comparison, for the terminal and the page alike."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import pandas as pd

from speakergraph.report.terminal import METRIC_NAMES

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
MAJORITY = "Always the majority"
Results = Mapping[str, Any]


def trained(results: Results) -> dict[str, Any]:
    return {name: system for name, system in results["systems"].items() if "runs" in system}


def not_applicable(results: Results) -> list[str]:
    """A sentence for each system that was not trained."""
    return [
        f"{SYSTEM_NAMES[name]} is not applicable: {system['not_applicable']}."
        for name, system in results["systems"].items()
        if "runs" not in system
    ]


def spread(system: Mapping[str, Any], *keys: str) -> str | None:
    """The percentage at ``keys`` in a system's scores, with its deviation over seeds if there are several."""
    if "mean" not in system:
        return "n/a"
    mean, deviation = (
        reduce(lambda scores, key: scores and scores.get(key), keys, system.get(part))
        for part in ("mean", "deviation")
    )
    if mean is None:
        return None
    return f"{100 * mean:.1f}" if deviation is None else f"{100 * mean:.1f} ± {100 * deviation:.1f}"


def totals_table(results: Results) -> pd.DataFrame:
    columns = {**METRIC_NAMES, "ece": "ECE"}
    rows = [[name, *(spread(system, key) for key in columns)] for name, system in _rows(results).items()]
    return pd.DataFrame(rows, columns=["model", *columns.values()])


def emotions_table(results: Results, metric: str) -> pd.DataFrame:
    emotions = results["emotions"]
    rows = [
        [name, *(spread(system, "per_emotion", emotion, metric) for emotion in emotions)]
        for name, system in _rows(results).items()
    ]
    return pd.DataFrame(rows, columns=["model", *emotions])


def conditions_table(results: Results) -> pd.DataFrame:
    """The UAR of AMFN and SaGMN under each condition. It is empty if neither was trained."""
    pair = {name: system for name, system in trained(results).items() if name in ("amfn", "sagmn")}
    rows = []
    for condition in next(iter(pair.values()))["mean"]["conditions"] if pair else ():
        row = {
            SYSTEM_NAMES[name]: spread(system, "conditions", condition, "uar")
            for name, system in pair.items()
        }
        if len(pair) == 2:
            theirs, ours = (system["mean"]["conditions"][condition]["uar"] for system in pair.values())
            row["gain"] = f"{100 * (ours - theirs):+.1f}"
        rows.append({"condition": condition, **row})
    return pd.DataFrame(rows)


def gain_sentence(results: Results) -> str:
    gain = {key: f"{100 * value:+.1f}" for key, value in results["gain"].items()}
    sentence = f"SaGMN's UAR less AMFN's is {gain['estimate']}"
    if "low" not in gain:
        return f"{sentence}. One test speaker gives no interval."
    method = f"by bootstrap over {results['graph']['speakers']:,} test speakers"
    return f"{sentence} (95% interval {gain['low']} to {gain['high']}, {method})."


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


def _rows(results: Results) -> dict[str, Any]:
    systems = {SYSTEM_NAMES[name]: system for name, system in results["systems"].items()}
    return {MAJORITY: {"mean": results["majority"]}, **systems}
