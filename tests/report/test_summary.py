import numpy as np
import pandas as pd
import pytest

from speakergraph.report.summary import summarise


@pytest.fixture
def predictions():
    return pd.DataFrame(
        [
            ("a.wav", 0, 6, "ann", "anger", 0.7, 0.3),
            ("a.wav", 6, 10, "bo", "neutral", 0.01, 0.99),
            ("a.wav", 10, 12, "ann", "neutral", 0.4, 0.6),
            ("a.wav", 3671, 3673, "ann", "anger", 0.9, 0.1),
            ("a.wav", 3680, 3682, "ann", None, np.nan, np.nan),
            ("a.wav", 3690, 3699, "", None, np.nan, np.nan),
            ("music.wav", 0, 10, "", None, np.nan, np.nan),
        ],
        columns=["path", "start", "end", "speaker", "prediction", "p_anger", "p_neutral"],
    )


def test_talk_and_shares_go_by_time(predictions):
    ann, bo, music = summarise(predictions).to_dict("records")
    assert ann == {
        "path": "a.wav",
        "speaker": "ann",
        "utterances": 4,
        "talk_seconds": 12,
        "talk_share": 0.75,
        "share_anger": 0.8,
        "share_neutral": 0.2,
        "strongest_moments": "anger 0.90 at 1:01:11; anger 0.70 at 0:00",
    }
    assert (bo["share_neutral"], bo["strongest_moments"]) == (1, "")
    assert (music["path"], music["utterances"], music["talk_seconds"]) == ("music.wav", 0, 0)


def test_rows_without_times_count_alike(predictions):
    ann = summarise(predictions.drop(columns=["start", "end", "path"])).iloc[0]
    assert (ann["share_anger"], ann["strongest_moments"]) == (0.667, "anger 0.90; anger 0.70")


def test_multi_label_emotions_and_ratings(predictions):
    rows = predictions.iloc[:4].drop(columns="prediction")
    labelled = summarise(rows.assign(anger=pd.array([1, 0, 1, 1]), neutral=pd.array([0, 1, 1, 0])))
    assert labelled.loc[0, ["share_anger", "share_neutral"]].tolist() == [1, 0.2]
    rated = summarise(rows.drop(columns=["p_anger", "p_neutral"]).assign(arousal=[1.0, 2, 6, 1]))
    assert rated.loc[0, ["mean_arousal", "strongest_moments"]].tolist() == [2, "arousal 6.00 at 0:10"]
