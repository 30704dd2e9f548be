"""A table means what its author meant, or is refused."""

import pandas as pd
import pytest

from speakergraph.audio.clip import Clip
from speakergraph.corpus.sources import read_source
from speakergraph.errors import InputError
from tests.features.samples import sound


@pytest.fixture
def read(tmp_path):
    def read(content, **columns):
        (tmp_path / "m.csv").write_text(content)
        return read_source(tmp_path / "m.csv", columns=columns)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "path,start_time,end_time\na.wav,0,2.6\na.wav,2.6,83.5",
        "file,Start (s),End (s)\na.wav,0,2.6\na.wav,2.6,83.5",
        "wav,start_ms,end [ms]\na.wav,0,2600\na.wav,2600,83500",
        "FileName,StartMs,DurationMs\na.wav,0,2600\na.wav,2600,80900",
        "audio_filepath,offset,duration\na.wav,0,2.6\na.wav,2.6,80.9",
        "utterance,onset,offset\na.wav,0,2.6\na.wav,2.6,83.5",
        "take,tmin,tmax\na.wav,0,2.6\na.wav,2.6,83.5",
        "path,begin,stop\na.wav,0:00,00:00:02.6\na.wav,0:02.6,1:23.5",
        "path,Begin Time - ss.msec,End Time - ss.msec,Duration\na.wav,0,2.6,2.6\na.wav,2.6,83.5,80.9",
    ],
)
def test_times_under_their_usual_headers(read, tmp_path, content):
    manifest = read(content)
    assert manifest.clips == [Clip(tmp_path / "a.wav", 0, 2.6), Clip(tmp_path / "a.wav", 2.6, 83.5)]
    assert manifest.table[manifest.identifying].to_numpy().tolist() == [
        ["a.wav", 0, 2.6],
        ["a.wav", 2.6, 83.5],
    ]


@pytest.mark.parametrize(
    "header", ["filename,speaker_id,label,subset,utterance", "Wav,Actor,Emo,whatever,Transcript"]
)
def test_other_columns_under_their_usual_headers(read, header):
    manifest = read(f"{header}\na.wav,03,sad,Test,so sad\nb.wav,08,anger,train,go away")
    assert manifest.table[["path", "speaker", "split"]].to_numpy().tolist() == [
        ["a.wav", "03", "test"],
        ["b.wav", "08", "train"],
    ]
    assert (manifest.emotions, manifest.texts) == (["anger", "sad"], ["so sad", "go away"])


def test_a_usual_header_over_other_content_is_only_listed(read, caplog):
    with caplog.at_level("INFO"):
        manifest = read(
            "path,name,sentence,channel,set,duration\na.wav,Ann,IEO,BBC,1,2.5\nb.wav,Bo,TIE,ITV,2,3"
        )
    assert (manifest.identifying, manifest.texts, manifest.clips[0].end) == (["path"], ["", ""], None)
    assert caplog.text.count("not used: name, sentence, channel, set, duration") == 1


@pytest.mark.parametrize(
    ("content", "message", "remedy", "ends"),
    [
        (
            "path,t0,t1\na.wav,0,1\na.wav,1,2",
            "t0, t1 is not understood.*rows 2, 3",
            {"start": "t0", "end": "T1"},
            [1, 2],
        ),
        (
            "id,path,emotion,bis\n1,a.wav,sad,1\n2,a.wav,joy,2",
            "bis is not understood",
            {"end": "bis"},
            [1, 2],
        ),
        ("path,who\na.wav,ann\na.wav,bo", "who is not understood", {"speaker": "who"}, [None] * 2),
        ("path,end_frame\na.wav,25\nb.wav,50", "each row's end", {"ignore": "end_frame"}, [None] * 2),
        ("path,is_test\na.wav,1\nb.wav,0", "each row's split", {"ignore": ["is_test"]}, [None] * 2),
        (
            "path,actor,subject\na.wav,1,2",
            "actor or subject could be the speaker",
            {"speaker": "actor"},
            [None],
        ),
    ],
)
def test_what_could_change_the_answer_is_refused_until_explained(read, content, message, remedy, ends):
    with pytest.raises(InputError, match=message):
        read(content)
    assert [clip.end for clip in read(content, **remedy).clips] == ends


def test_a_wrong_choice_of_columns_is_named(read):
    with pytest.raises(InputError, match="no column called wave"):
        read("path\na.wav", path="wave")
    with pytest.raises(InputError, match="has no column pth"):
        read("path\na.wav", pth="path")


def test_channels(read):
    manifest = read("path,channel\na.wav,0\na.wav,right\nb.wav,")
    assert [clip.channel for clip in manifest.clips] == [0, 1, None]
    assert manifest.table["id"].is_unique
    with pytest.raises(InputError, match="row 3: channel is '-1'"):
        read("path,channel\na.wav,0\na.wav,-1")


def test_a_dataframe_may_hold_audio():
    manifest = read_source(pd.DataFrame({"path": [(sound(), 8000), "a.wav"], "end": [1.5, None]}))
    assert [(clip.waveform and clip.waveform.rate, clip.end) for clip in manifest.clips] == [
        (8000, 1.5),
        (None, None),
    ]
