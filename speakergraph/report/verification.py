"""The report of ``speaker compare``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import ndtri

from speakergraph.metrics.verification import Curve
from speakergraph.report.page import Page
from speakergraph.speaker.comparison import Comparison

DET_TICKS = np.array([0.1, 0.5, 1, 2, 5, 10, 20, 40, 60])


def _percent(rate: float | None) -> float:
    return np.nan if rate is None else 100.0 * rate


def main_table(results: Mapping[str, Any]) -> pd.DataFrame:
    """EER and minDCF with their intervals, and the errors at each system's own threshold."""
    return pd.DataFrame(
        {
            "system": name,
            "EER %": "{:.1f} ({:.1f}-{:.1f})".format(
                *(100 * s[f"eer{end}"] for end in ("", "_low", "_high"))
            ),
            "minDCF": "{:.2f} ({:.2f}-{:.2f})".format(*(s[f"min_dcf{end}"] for end in ("", "_low", "_high"))),
            "false accepts %": f"{100 * s['false_accepts']:.2f}",
            "false rejects %": _percent(s["false_rejects"]),
            "unfamiliar %": _percent(s["unfamiliar"]),
        }
        for name, s in results["systems"].items()
    )


def conditions_table(results: Mapping[str, Any]) -> pd.DataFrame:
    """EER with E-Norm, on neutral probes, and through other channels."""
    return pd.DataFrame(
        {
            "system": name,
            **{f"E-Norm, {kind} emotion": _percent(rate) for kind, rate in s["e_norm_eer"].items()},
            "neutral probes": _percent(s["neutral_eer"]),
            **{channel: _percent(rates["eer"]) for channel, rates in s["channels"].items()},
        }
        for name, s in results["systems"].items()
    )


def _draw_det(figure: Figure, curves: Mapping[str, Curve]) -> None:
    axes = figure.subplots()
    for name, curve in curves.items():
        x, y = (ndtri(rates.clip(1e-4, 1 - 1e-4)) for rates in curve)
        axes.plot(x, y, "--" if name.endswith("(paper)") else "-", label=name, linewidth=1.3)
    ticks, labels = ndtri(DET_TICKS / 100), [f"{tick:g}" for tick in DET_TICKS]
    axes.set(xticks=ticks, yticks=ticks, xticklabels=labels, yticklabels=labels, aspect="equal")
    axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]], xlabel="false accepts %", ylabel="false rejects %")
    axes.grid()
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))


def write_verification_report(comparison: Comparison, path: str | Path) -> None:
    results = comparison.results
    trials = f"{results['speakers']} test speakers, {results['probes']:,} probes: {results['trials']}"
    page = Page("Speaker verification on emotional speech", f"{Path(results['source']).name}. {trials}.")
    best = min(results["systems"], key=lambda name: results["systems"][name]["eer"])
    page.headlines({f"lowest EER: {best}": f"{100 * results['systems'][best]['eer']:.1f}%"})

    page.section("Error rates", "No system here is told a probe's emotion. Lower is better throughout.")
    page.table(
        main_table(results),
        "In brackets, 95% intervals from resampling speakers. minDCF's target prior is 0.01. False accepts "
        "and rejects are at the threshold fitted on held-out development speakers. An unfamiliar trial was "
        "recorded unlike the training clips, and is rejected.",
    )
    if "shipped GhostVLAD" in results["systems"]:
        page.note(
            "The shipped GhostVLAD has heard CREMA-D's train and valid speakers, so on that corpus "
            "its threshold does not come from unheard speakers."
        )
    with page.figure("Detection error trade-off, as in the paper's Figure 2.", 8, 5) as figure:
        _draw_det(figure, comparison.curves)

    page.section(
        "Other conditions", "Enrolments are always clean. The channels are simulated, on the probes."
    )
    page.table(conditions_table(results), "EER in %.")

    if by_emotion := {name: s for name, s in results["systems"].items() if "by_emotion" in s}:
        page.section(
            "Enrolment emotion by probe emotion", "EER in %, with E-Norm on true emotions, as in the paper."
        )
    for name, scores in by_emotion.items():
        table = (100 * pd.DataFrame(scores["by_emotion"], dtype=float)).rename_axis("probe \\ enrolment")
        page.table(table.reset_index(), f"{name}: {100 * scores['pooled_eer']:.1f}% over all trials pooled.")
    page.write(path)
