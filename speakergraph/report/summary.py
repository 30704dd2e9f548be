"""What each speaker of each recording said, in sum."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from speakergraph.audio.checks import duration
from speakergraph.audio.clip import Clip
from speakergraph.corpus.manifest import IDENTIFYING_COLUMNS
from speakergraph.errors import InputError

NEUTRAL = "neutral"
MOMENTS = 3


class Answers(NamedTuple):
    """A table of predictions in one form, whatever the kind of run.

    Attributes:
        values: Each emotion's probability, or each rating; NaN in a row with no prediction.
        is_said: Whether each emotion is the prediction, or one of them. None for ratings.
    """

    values: pd.DataFrame
    is_said: pd.DataFrame | None

    @classmethod
    def of(cls, predictions: pd.DataFrame) -> "Answers":
        values = predictions.filter(regex="^p_").rename(columns=lambda name: name[2:])
        if values.columns.empty:
            others = predictions.drop(columns=list(IDENTIFYING_COLUMNS), errors="ignore")
            return cls(others.select_dtypes(["float32", "float64"]), None)
        is_said = {
            name: predictions["prediction"] == name if "prediction" in predictions else predictions[name] == 1
            for name in values.columns
        }
        return cls(values, pd.DataFrame(is_said).fillna(False).astype(bool))


def recordings(predictions: pd.DataFrame) -> pd.Series:
    """The name of each row's recording, if it has one."""
    return predictions.get("path", predictions.get("video_id", pd.Series("", predictions.index))).fillna("")


def speakers(predictions: pd.DataFrame) -> pd.Series:
    return predictions.get("speaker", pd.Series("", predictions.index)).fillna("")


def clock(seconds: float) -> str:
    """``m:ss``, or ``h:mm:ss``."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


def with_times(predictions: pd.DataFrame, clips: Sequence[Clip | None]) -> pd.DataFrame:
    """Give a ``start`` and an ``end`` to the rows that run from their file's start, or to its end."""
    start, end = predictions.reindex(columns=["start", "end"]).to_numpy(float, copy=True).T
    for row, clip in enumerate(clips):
        if clip and np.isnan(end[row]):
            with suppress(InputError):  # the row's note says so
                end[row] = round(duration(clip), 3)
    return predictions.assign(start=np.where(np.isnan(end), start, np.nan_to_num(start)), end=end)


def summarise(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each speaker of each recording, from what ``predict`` returned.

    The columns are ``path``, ``speaker``, ``utterances``, ``talk_seconds``, ``talk_share`` (of all the talk
    in the recording), ``share_<emotion>`` (of the speaker's talk that has a prediction; for ratings,
    ``mean_<rating>``), and ``strongest_moments``: the surest predictions other than neutral, or the highest
    of each rating. Where rows have no times, each counts alike.
    """
    predictions = predictions.reset_index(drop=True)
    values, is_said = Answers.of(predictions)
    start, end = (times for _, times in predictions.reindex(columns=["start", "end"]).astype(float).items())
    is_scored, recording, speaker = values.notna().all(axis=1), recordings(predictions), speakers(predictions)
    is_talk = is_scored | (speaker != "")
    # A recording in which nobody talks still gets its row.
    shown = predictions[is_talk | ~is_talk.groupby(recording).transform("any")]
    keys = [recording[shown.index].rename("path"), speaker[shown.index].rename("speaker")]
    seconds = (end - start).where(is_talk, 0)
    weights = seconds.where(seconds.notna().groupby(recording).transform("all"), 1) * is_scored

    def total(column: Any) -> Any:
        return column.loc[shown.index].groupby(keys, sort=False).sum(min_count=1)

    talk = total(seconds)
    summary = pd.DataFrame({"utterances": total(is_talk), "talk_seconds": talk})
    summary["talk_share"] = talk / talk.groupby("path").transform("sum")
    amounts = values.add_prefix("mean_") if is_said is None else is_said.add_prefix("share_")
    summary = summary.join(total(amounts.mul(weights, axis=0)).div(total(weights), axis=0)).round(3)
    summary["strongest_moments"] = [
        "; ".join(
            f"{name} {value:.2f}" + ("" if np.isnan(start[row]) else f" at {clock(start[row])}")
            for row, name, value in _strongest(values.loc[rows.index].dropna(), is_said)
        )
        for _, rows in shown.groupby(keys, sort=False)
    ]
    return summary.reset_index()


def _strongest(values: pd.DataFrame, is_said: pd.DataFrame | None) -> list[tuple[Any, Any, float]]:
    if is_said is None:
        return [(column.idxmax(), name, column.max()) for name, column in values.items() if len(column)]
    rows, columns = is_said.loc[values.index].to_numpy().nonzero()
    said = zip(values.index[rows], values.columns[columns], values.to_numpy()[rows, columns], strict=True)
    return sorted((one for one in said if one[1].lower() != NEUTRAL), key=lambda one: -one[2])[:MOMENTS]
