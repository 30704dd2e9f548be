import csv
import io
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakergraph.audio.clip import Clip
from speakergraph.corpus.manifest import manifest_from_table, read_manifest
from speakergraph.errors import InputError


def read(folder, content, labels=None):
    (folder / "m.csv").write_text(content, newline="")
    return read_manifest(folder / "m.csv", labels)


def test_a_spreadsheets_manifest(tmp_path):
    manifest = read(
        tmp_path,
        "Path;Start;End;Speaker;Emotion;Split;Mood\n"
        "a\\b.wav;0,5;1,25;03; Very  Happy ;Dev;x\n/c.wav;;;3;very "
        "happy;VALIDATION;\n;;;NA;\uff33AD.;val;\nd.wav;;;;NA;;\n",
    )
    assert manifest.clips == [
        Clip(tmp_path / "a/b.wav", 0.5, 1.25),
        Clip("/c.wav"),
        None,
        Clip(tmp_path / "d.wav"),
    ]
    assert list(manifest.table["speaker"]) == ["03", "3", "NA", ""]
    assert list(manifest.table["split"]) == ["valid", "valid", "valid", ""]
    assert (manifest.emotions, list(manifest.y)) == (["sad", "very happy"], [1, 1, 0, -1])
    assert manifest.identifying == ["path", "start", "end", "speaker"]
    assert manifest.table["id"].is_unique


def test_accents_match_in_either_unicode_form(tmp_path):
    (tmp_path / unicodedata.normalize("NFD", "é.wav")).touch()
    assert read(tmp_path, "path\n" + unicodedata.normalize("NFC", "é.wav")).clips[0].path.exists()


def test_multi_label_columns(tmp_path):
    content = "video_id,text,sentiment,Happy,sad,awe\n'-x,a,1,0.33,0,TRUE\nv,b,-1,,,\nv,c,0,0,3,no\n"
    manifest = read(tmp_path, content)
    assert (manifest.emotions, list(manifest.table["speaker"])) == (["happy", "sad"], ["-x", "v", "v"])
    np.testing.assert_equal(manifest.y, [[1, 0], [np.nan, np.nan], [0, 1]])
    np.testing.assert_equal(read(tmp_path, content, "Awe, sad").y, [[1, 0], [np.nan, np.nan], [0, 1]])


def test_labels_may_name_a_column_of_classes(tmp_path):
    manifest = read(tmp_path, "text,mood\na,up\nb,Down\n", "mood")
    assert (manifest.emotions, list(manifest.y)) == (["down", "up"], [1, 0])


@pytest.mark.parametrize(
    ("content", "labels", "message"),
    [
        ("take,label\na,sad\n", None, "no column called path, text or visual; it has take, label"),
        ("path,emotion,end\na.wav,sad,2\nTotal,1,2\n", None, "row 3 is a total"),
        ("id,text,sad\na,so,1\nTOTAL,,1\n", None, "row 3 is a total"),
        ("text,arousal,valence\na,1,5\nb,3,2\n", "arousal,valence", "they are ratings"),
        ("path,emotion\n", None, "no rows"),
        ("video_id,text\na,x\n#NAME?,y\n#NAME?,z\n", None, r"(?s)row 3: video_id is '#NAME\?'.*row 4"),
        ("id,text\n1.23457E+15,x\n", None, "spreadsheet"),
        ("text,fold\na,1\n", None, "row 2: fold has the value '1'"),
        ("text,happy,sad\na,1,\n", None, "row 2: some of happy, sad are empty"),
        ("text,happy,sad\na,1,much\n", None, "row 2: sad is 'much'"),
        ("text,mood\na,0\nb,1\nc,2\n", "mood", "class numbers"),
        ("text,sad\na,0\n", "awe", "no column called awe"),
    ],
)
def test_faults_are_named(tmp_path, content, labels, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, labels)


def test_a_dataframe_reads_like_its_file(tmp_path):
    frame = pd.DataFrame(
        {"Path": [tmp_path / "a.wav", None], "speaker": [7, None], "end": [1e-5, None], "sad": [True, False]}
    )
    manifest = manifest_from_table(frame, ".", "the table")
    assert manifest.clips == [Clip(tmp_path / "a.wav", None, 1e-5), None]
    assert (list(manifest.table["speaker"]), manifest.y.tolist()) == (["7", ""], [[1], [0]])


def test_the_real_mosei_table(shared_data):
    manifest = read_manifest(shared_data / "mosei" / "sentences.csv")
    with_text = manifest.table["split"][np.array(manifest.texts, object) != ""].value_counts()
    assert (len(manifest), *with_text[["train", "valid", "test"]]) == (23_259, 16_249, 1_871, 4_662)
    assert manifest.emotions == ["happy", "sad", "anger", "surprise", "disgust", "fear"]
    assert manifest.table["id"].is_unique


ROW = st.tuples(
    st.sampled_from(["a.wav", "b c/é.WAV", "x,y;z.mp3"]),
    st.sampled_from(["03", "3", "NA", "O'Neil", ""]),
    st.sampled_from(["sad", "Very happy"]),
    st.sampled_from(["0.5", "12.125", ""]),
    st.sampled_from(["", 'He said "no"; twice, even', "two\nlines", "path"]),
)


@given(
    st.lists(ROW, min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff", "Recordings, May; all\n\n"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.permutations(range(5)),
)
def test_no_way_of_saving_changes_a_manifest(
    tmp_path_factory, rows, delimiter, newline, title, quoting, order
):
    folder, text = tmp_path_factory.getbasetemp(), io.StringIO()
    saved = [
        (
            path.replace("/", "\\"),
            speaker,
            emotion.upper(),
            end.replace(".", ",") if delimiter == ";" else end,
            words,
        )
        for path, speaker, emotion, end, words in rows
    ]
    writer = csv.writer(text, delimiter=delimiter, lineterminator=newline, quoting=quoting)
    writer.writerows(
        [row[n] for n in order] for row in [("Path", " speaker", "EMOTION", "End ", "text"), *saved]
    )
    manifest = read(folder, title + text.getvalue())
    assert manifest.clips == [Clip(folder / row[0], None, float(row[3]) if row[3] else None) for row in rows]
    assert list(manifest.table["speaker"]) == [row[1] for row in rows]
    assert [manifest.emotions[label] for label in manifest.y] == [row[2].lower() for row in rows]
    assert manifest.texts == [row[4] for row in rows]


@given(st.text(st.sampled_from('a1,;."\n\t -\\'), max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, body):
    with suppress(InputError):
        manifest = read(tmp_path_factory.getbasetemp(), "path,start,sad\n" + body)
        assert len(manifest.clips) == len(manifest.rows) == len(manifest.table) > 0
