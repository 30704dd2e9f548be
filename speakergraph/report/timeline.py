"""Who spoke when in a recording, and how they sounded."""

import logging
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from speakergraph.errors import InputError
from speakergraph.report.plots import COLOURS, drawing
from speakergraph.report.summary import NEUTRAL, Answers, clock, recordings, speakers
from speakergraph.report.text import printable
from speakergraph.storage import StrPath, atomic_file

logger = logging.getLogger(__name__)

FORMATS = (".png", ".svg", ".pdf")
MOST_RECORDINGS, MOST_LANES = 12, 12
_LANE = 0.85
# In this order, anger is red, disgust green, fear purple, happy gold and sad blue.
_PALETTE = [*(COLOURS[place] for place in (1, 2, 3, 4, 0, 5)), *COLOURS[7:]]
_GREY = "#9aa4ae"
_HATCH: dict[str, Any] = {"facecolor": "none", "hatch": "///", "edgecolor": "#b8c0c8", "linewidth": 0}


def check_format(path: StrPath) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(
            f"{path} is no kind of picture that can be written. End its name in {', '.join(FORMATS)}."
        )


def plot_timeline(predictions: pd.DataFrame, path: StrPath) -> None:
    """Draw a panel for each recording, with a lane for each speaker.

    A bar spans one utterance. Its colour is the prediction, and its height the probability. Multi-label
    emotions and ratings each get a strip of the lane. An utterance with no prediction is hatched.

    Args:
        predictions: What ``predict`` returned. Rows without ``start`` and ``end`` are not drawn.
        path: A .png, .svg or .pdf file.
    """
    check_format(path)
    timed = predictions[predictions.reindex(columns=["start", "end"]).notna().all(axis=1)]
    if timed.empty:
        raise InputError("No row has a start and an end, so there is no timeline. Give a recording.")
    timed = timed.reset_index(drop=True)
    panels = list(timed.groupby(recordings(timed), sort=False))
    if len(panels) > MOST_RECORDINGS:
        logger.warning("The timeline shows the first %d of %d recordings.", MOST_RECORDINGS, len(panels))
        del panels[MOST_RECORDINGS:]
    values, is_said = Answers.of(timed)
    if is_said is None:
        values = 0.1 + 0.9 * (values - values.min()) / (values.max() - values.min()).clip(lower=1e-9)
    key = "Height: " + ("rating, from its lowest to its highest" if is_said is None else "probability")
    names = sorted(values.columns, key=lambda name: name.lower() == NEUTRAL)
    colours = dict(zip(names, cycle(_PALETTE)))
    colours |= {name: _GREY for name in names if name.lower() == NEUTRAL}
    strips = 1 if "prediction" in timed else len(names)
    heights = [0.7 + max(0.6, 0.25 * strips) * _lanes(rows).nunique() for _, rows in panels]
    with drawing(10, 0.4 + sum(heights)) as figure, atomic_file(path) as partial:
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
        for axes, (name, rows) in zip(grid[:, 0], panels, strict=True):
            _draw_recording(axes, rows, Answers(values, is_said), colours, strips)
            axes.set_title(printable(name)[-100:])
        labels = [printable(name)[:30] for name in names]
        patches = [Patch(color=colours[name]) for name in names]
        if values.isna().any(axis=None):
            patches, labels = [*patches, Patch(**_HATCH)], [*labels, "no prediction"]
        figure.legend(patches, labels, loc="outside lower center", ncols=min(len(labels), 8))
        grid[0, 0].set_title(key, loc="right", fontweight="normal", fontsize=8, color="#57606a")
        figure.savefig(partial)


def _lanes(rows: pd.DataFrame) -> pd.Series:
    """Each row's lane: its speaker's, but those who talk least share one if there are too many."""
    names = speakers(rows)
    talk = (rows["end"] - rows["start"]).groupby(names).sum()
    return (
        names
        if len(talk) <= MOST_LANES
        else names.where(names.isin(talk.nlargest(MOST_LANES - 1).index), "others")
    )


def _draw_recording(
    axes: Axes, rows: pd.DataFrame, answers: Answers, colours: dict[str, str], strips: int
) -> None:
    start, end = (rows[column].to_numpy(float) for column in ("start", "end"))
    lane, names = pd.factorize(_lanes(rows))
    floor = len(names) - 1.0 - lane

    def add_bars(low: np.ndarray, height: Any, shown: np.ndarray, **style: Any) -> None:
        corners = np.array([[start, low], [end, low], [end, low + height], [start, low + height]])
        axes.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)[shown]), **style))

    for place, (name, colour) in enumerate(colours.items()):
        value = answers.values.loc[rows.index, name].to_numpy(float)
        said = (
            np.isfinite(value)
            if answers.is_said is None
            else answers.is_said.loc[rows.index, name].to_numpy()
        )
        shown = said if strips == 1 else np.isfinite(value)
        faces = [to_rgba(colour, 1 if solid else 0.3) for solid in said[shown]]
        low = floor + _LANE * (strips - 1 - place % strips) / strips
        add_bars(low, _LANE * value / strips, shown, facecolors=faces, edgecolors="none")
    add_bars(floor, _LANE, answers.values.loc[rows.index].isna().any(axis=1).to_numpy(), **_HATCH)
    for bottom in range(len(names)):
        axes.axhspan(bottom, bottom + _LANE, color="#f3f6f9", zorder=0)
    axes.set_yticks(np.arange(len(names))[::-1] + _LANE / 2, [printable(name)[-30:] for name in names])
    axes.set(xlim=(0, end.max()), ylim=(0, len(names)))
    unit = 60 if end.max() > 240 else 1
    locator = MaxNLocator(10, integer=True, steps=[1, 2, 3, 5, 10])
    ticks = [
        tick for tick in unit * np.asarray(locator.tick_values(0, end.max() / unit)) if 0 <= tick <= end.max()
    ]
    axes.set_xticks(ticks, list(map(clock, ticks)))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
