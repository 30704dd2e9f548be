import pandas as pd
import pytest
from praatio import textgrid

from speakergraph.audio.clip import Clip
from speakergraph.corpus.turns import read_turns, turns_of, write_rttm
from speakergraph.errors import InputError

TURNS = [(0.5, 2, "Ann Lé"), (2.25, 4, "Bo"), (5, 6, "Ann Lé")]
WORDS = ["Look: R&D called.", "Yes", "Fine"]
SRT = """1
00:00:00,500 --> 00:00:02,000
Ann Lé: Look: R&D
<i>called.</i>

2
00:00:02,250 --> 00:00:04,000
[Bo]: Yes

3
00:00:05,000 --> 00:00:06,000
[Ann Lé] Fine
"""
VTT = """WEBVTT

3f2a/12-0
00:00.500 --> 00:02.000 align:start
<v Ann Lé>Look: R&amp;D called.</v>

NOTE a remark

3f2a/13-0
00:00:02.250 --> 00:00:04.000
<v.loud Bo>Yes

00:05.000 --> 00:06.000
<v Ann Lé>Fine
"""


def read(path, columns=("start", "end", "speaker")):
    return list(read_turns(path)[list(columns)].itertuples(index=False, name=None))


def written(path, text, encoding="utf-8"):
    path.write_text(text, encoding, newline="\r\n")
    return path


def grid(path, tiers, form="long_textgrid"):
    made = textgrid.Textgrid()
    for name, intervals in tiers.items():
        made.addTier(textgrid.IntervalTier(name, intervals, 0, 7))
    made.save(str(path), form, includeBlankSpaces=True)
    return path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("a.srt", SRT), ("a.VTT", VTT)], ids=["srt", "vtt"])
def test_subtitles_give_speakers_and_words(tmp_path, name, text, encoding):
    path = written(tmp_path / name, text, encoding)
    assert read(path) == TURNS
    assert list(read_turns(path)["text"]) == WORDS


def test_a_stray_colon_names_nobody(tmp_path):
    path = written(tmp_path / "a.srt", SRT.replace("[Bo]: ", "").replace("[Ann Lé] ", ""))
    assert set(read_turns(path)["speaker"]) == {""}


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_a_textgrid_has_its_speakers_as_tiers_or_as_labels(tmp_path, form):
    path, said = tmp_path / "a.TextGrid", [(a, b, text) for (a, b, _), text in zip(TURNS, WORDS, strict=True)]
    assert read(grid(path, {"Ann Lé": said[::2], "Bo": said[1:2]}, form)) == TURNS
    assert list(read_turns(path)["text"]) == WORDS
    assert read(grid(path, {"who": TURNS}, form)) == TURNS
    assert read(grid(path, {"text": said, "Speaker": TURNS}, form)) == TURNS
    assert read(grid(path, {"text": said}, form), ["speaker", "text"]) == [("", text) for text in WORDS]


def test_an_aligners_words_are_joined_into_phrases(tmp_path):
    tiers = {
        "Ann Lé - words": [(0.5, 1, "a"), (1.1, 2, "b"), (5, 6, "c")],
        "Ann Lé - phones": [(0.5, 0.6, "AH")],
        "Bo - words": [(2.25, 4, "d")],
    }
    assert read(grid(tmp_path / "a.TextGrid", tiers)) == TURNS


def test_our_rttm_is_read_by_us_and_by_pyannote(tmp_path):
    from pyannote.database.util import load_rttm

    rows = pd.DataFrame([*TURNS, (7, 8, "")], columns=["start", "end", "speaker"])
    paths = ["in/my call.wav", "in/x.wav", "out/x.wav"]
    write_rttm(pd.concat(rows.assign(path=path) for path in paths), path := tmp_path / "a.rttm")
    expected = [(start, end, name.replace(" ", "_")) for start, end, name in TURNS]
    theirs = load_rttm(path)["my_call"].itertracks(yield_label=True)
    assert [(span.start, span.end, name) for span, _, name in theirs] == expected
    for recording in paths:
        own = turns_of(read_turns(path), path, Clip(recording), 7)
        assert list(own[["start", "end", "speaker"]].itertuples(index=False, name=None)) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "start,end", "no kind of turns file"),
        ("a.rttm", "", "holds no turns"),
        ("a.srt", "hello", "holds no turns"),
        ("a.TextGrid", "hello", "cannot be read as a TextGrid"),
        ("a.rttm", ";; note\nSPEAKER my call 1 0.5", "line 2 is not RTTM"),
        ("a.rttm", "SPEAKER call 1 2 -1 <NA> <NA> ann", "line 1 is no span"),
        ("a.rttm", "SPEAKER call 1 nan 1 <NA> <NA> ann", "line 1 is no span"),
        ("a.rttm", "SPEAKER other 1 0 1 <NA> <NA> ann", r"another recording \(other\)"),
        ("a.srt", SRT, r"cue 3 ends at 6 s, but call.wav lasts 4.5 s"),
    ],
)
def test_faults_are_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        turns_of(read_turns(written(tmp_path / name, text)), name, Clip("call.wav"), 4.5)
