"""The emotions of a long recording over time."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator

from speakergraph.errors import InputError
from speakergraph.report.plots import COLOURS, drawing
from speakergraph.report.text import printable
from speakergraph.storage import StrPath, atomic_file

logger = logging.getLogger(__name__)

FORMATS = (".png", ".svg", ".pdf")
MOST_RECORDINGS = 12
_LANE = 0.85
_KEY = "Minutes:seconds. Height: probability. Solid: predicted. Hatched: no prediction."


def check_format(path: StrPath) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(
            f"{path} is no kind of picture that can be written. End its name in {', '.join(FORMATS)}."
        )


def plot_timeline(predictions: pd.DataFrame, path: StrPath) -> None:
    """Draw a panel for each recording, with a lane for each emotion.

    A bar spans one stretch of speech. Its height is the probability, and it is solid where the emotion is the
    prediction. A stretch with no prediction is hatched.

    Args:
        predictions: What ``predict`` returned. Rows without ``start`` and ``end`` are not drawn.
        path: A .png, .svg or .pdf file.
    """
    check_format(path)
    timed = predictions[predictions.reindex(columns=["start", "end"]).notna().all(axis=1)]
    if timed.empty:
        raise InputError("No row has a start and an end, so there is no timeline. Give a longer recording.")
    names = timed.get("path", timed.get("video_id", pd.Series("", timed.index)))
    recordings = list(timed.groupby(names, sort=False))
    if len(recordings) > MOST_RECORDINGS:
        logger.warning("The timeline shows the first %d of %d recordings.", MOST_RECORDINGS, len(recordings))
        del recordings[MOST_RECORDINGS:]
    emotions = [column[2:] for column in predictions.columns if column.startswith("p_")]
    with drawing(10, len(recordings) * (0.9 + 0.36 * len(emotions))) as figure, atomic_file(path) as partial:
        for axes, (name, rows) in zip(
            figure.subplots(len(recordings), squeeze=False)[:, 0], recordings, strict=True
        ):
            _draw_recording(axes, rows, emotions)
            axes.set_title(printable(name)[-100:])
        figure.savefig(partial)


def _draw_recording(axes: Axes, rows: pd.DataFrame, emotions: list[str]) -> None:
    start, end = (rows[column].to_numpy(float) for column in ("start", "end"))
    for lane, emotion in enumerate(emotions):
        floor = np.full(len(rows), len(emotions) - 1.0 - lane)
        top = floor + _LANE * rows[f"p_{emotion}"].fillna(0).to_numpy(float)
        said = rows["prediction"] == emotion if "prediction" in rows else rows[emotion] == 1
        colours = [to_rgba(COLOURS[lane % len(COLOURS)], 1 if solid else 0.3) for solid in said.fillna(False)]
        corners = np.array([[start, floor], [end, floor], [end, top], [start, top]]).transpose(2, 0, 1)
        axes.add_collection(PolyCollection(list(corners), facecolors=colours, edgecolors="none"))
        axes.axhspan(floor[0], floor[0] + _LANE, color="#f3f6f9", zorder=0)
    for row in np.flatnonzero(rows[f"p_{emotions[0]}"].isna()):
        axes.axvspan(start[row], end[row], fill=False, hatch="///", edgecolor="#b8c0c8", linewidth=0)
    axes.set_yticks(np.arange(len(emotions))[::-1] + _LANE / 2, [printable(name)[:30] for name in emotions])
    axes.set(xlim=(0, end.max()), ylim=(0, len(emotions)), xlabel=_KEY)
    unit = 60 if end.max() > 240 else 1
    ticks = unit * np.asarray(MaxNLocator(10, integer=True).tick_values(0, end.max() / unit))
    ticks = ticks[(ticks >= 0) & (ticks <= end.max())]
    axes.set_xticks(ticks, [f"{seconds // 60:.0f}:{seconds % 60:02.0f}" for seconds in ticks])
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
