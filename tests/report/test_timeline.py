from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from speakergraph.errors import InputError
from speakergraph.report.timeline import plot_timeline

NAME = "calls/$a_{1$ <b>\x1b.wav"


@pytest.fixture
def predictions():
    return pd.DataFrame(
        {
            "path": [NAME, NAME, NAME, "short.wav"],
            "start": [0.5, 30, 70, np.nan],
            "end": [20, 60, 95, np.nan],
            "prediction": ["$anger$", "sad", None, "sad"],
            "p_$anger$": [0.8, 0.4, np.nan, 0],
            "p_sad": [0.2, 0.6, np.nan, 1],
        }
    )


def test_names_stay_text_and_untimed_rows_are_not_drawn(predictions, tmp_path):
    plot_timeline(predictions, tmp_path / "timeline.svg")
    texts = set(ElementTree.parse(tmp_path / "timeline.svg").getroot().itertext())
    assert {NAME.replace("\x1b", r"\x1b"), "$anger$", "sad", "1:30"} <= texts
    assert "short.wav" not in texts


@pytest.mark.parametrize("multi_label", [False, True])
def test_bars_span_the_times_and_are_solid_where_predicted(predictions, tmp_path, monkeypatch, multi_label):
    if multi_label:
        answers = {"$anger$": [1, 0, None, 0], "sad": [0, 1, None, 1]}
        predictions = predictions.drop(columns="prediction").join(pd.DataFrame(answers, dtype="Int64"))
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: (figures.append(figure), save(figure, path)))
    plot_timeline(predictions, tmp_path / "timeline.png")
    assert (tmp_path / "timeline.png").read_bytes().startswith(b"\x89PNG")
    anger, sad = figures[0].axes[0].collections
    boxes = [path.get_extents() for path in sad.get_paths()]
    assert [(box.x0, box.x1) for box in boxes] == [(0.5, 20), (30, 60), (70, 95)]
    assert (boxes[1].height / boxes[0].height, boxes[2].height) == pytest.approx((3, 0))
    assert [list(lane.get_facecolor()[:2, 3] == 1) for lane in (anger, sad)] == [[True, False], [False, True]]


def test_misuse_is_named_and_writes_nothing(predictions, tmp_path):
    with pytest.raises(InputError, match="no timeline"):
        plot_timeline(predictions.drop(columns=["start", "end"]), tmp_path / "a.png")
    with pytest.raises(InputError, match=r"End its name in \.png"):
        plot_timeline(predictions, tmp_path / "a.wav")
    assert not list(tmp_path.iterdir())
