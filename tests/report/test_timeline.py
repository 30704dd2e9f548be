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
            "speaker": ["ann", "$bo$", "ann", "ann"],
            "prediction": ["$anger$", "sad", None, "sad"],
            "p_$anger$": [0.8, 0.4, np.nan, 0],
            "p_sad": [0.2, 0.6, np.nan, 1],
        }
    )


def test_names_stay_text_and_untimed_rows_are_not_drawn(predictions, tmp_path):
    plot_timeline(predictions, tmp_path / "timeline.svg")
    texts = set(ElementTree.parse(tmp_path / "timeline.svg").getroot().itertext())
    assert {NAME.replace("\x1b", r"\x1b"), "$anger$", "$bo$", "sad", "1:30"} <= texts
    assert "short.wav" not in texts


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    """Gives the boxes of each collection of bars, and whether each is solid."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, path: (figures.append(figure), save(figure, path)))

    def draw(predictions):
        plot_timeline(predictions, tmp_path / "timeline.png")
        assert (tmp_path / "timeline.png").read_bytes().startswith(b"\x89PNG")
        return [
            ([path.get_extents() for path in bars.get_paths()], list(bars.get_facecolor()[:, 3] == 1))
            for bars in figures[0].axes[0].collections
        ]

    return draw


def test_each_speaker_has_a_lane_of_their_predictions(predictions, drawn):
    ([anger], _), ([sad], _), ([unscored], _) = drawn(predictions)
    assert [(box.x0, box.x1, box.y0) for box in (anger, sad, unscored)] == [
        (0.5, 20, 1),
        (30, 60, 0),
        (70, 95, 1),
    ]
    assert anger.height / sad.height == pytest.approx(0.8 / 0.6)


def test_multi_label_emotions_have_strips_that_are_solid_where_predicted(predictions, drawn):
    answers = {"$anger$": [1, 0, None, 0], "sad": [0, 1, None, 1]}
    anger, sad, _ = drawn(predictions.drop(columns="prediction").join(pd.DataFrame(answers, dtype="Int64")))
    assert (anger[1], sad[1]) == ([True, False], [False, True])
    assert all(below.y1 <= above.y0 for above, below in zip(anger[0], sad[0], strict=True))


def test_ratings_have_strips_too(predictions, drawn):
    rated = predictions.filter(["path", "start", "end", "speaker"]).assign(valence=[-2, 3, np.nan, 0])
    ([low, high], _), _ = drawn(rated)
    assert 0 < low.height < high.height


def test_a_crowd_shares_one_lane(drawn):
    crowd = pd.DataFrame({"start": 0, "end": np.arange(1, 31), "speaker": np.arange(30).astype(str)})
    [(boxes, _), _] = drawn(crowd.assign(prediction="sad", p_sad=1.0))
    assert len({box.y0 for box in boxes}) == 12


def test_misuse_is_named_and_writes_nothing(predictions, tmp_path):
    with pytest.raises(InputError, match="no timeline"):
        plot_timeline(predictions.drop(columns=["start", "end"]), tmp_path / "a.png")
    with pytest.raises(InputError, match=r"End its name in \.png"):
        plot_timeline(predictions, tmp_path / "a.wav")
    assert not list(tmp_path.iterdir())
