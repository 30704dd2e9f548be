import datetime
import json
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakergraph.corpus import tables
from speakergraph.corpus.table_writing import write_table
from speakergraph.corpus.tables import open_table, read_table
from speakergraph.errors import InputError

AWKWARD = st.text(st.sampled_from("ab'\"=+-@,;|\t\n 0é"), min_size=1, max_size=8).map(str.strip).filter(bool)


def read(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(tmp_path / name)


@pytest.mark.parametrize(
    "content",
    [
        'speaker,text\n03,"a, b"\nNA,c; d\n',
        'speaker;text\n03;a, b\nNA;"c; d"',
        "speaker\ttext\n03\ta, b\nNA\tc; d\n",
        '\ufeffSpeaker , TEXT\r\n 03 , "a, b"\r\nNA,c; d\r\n',
        'speaker,text\r03,"a, b"\rNA,c; d\r',
        'Calls, by speaker; May\nSpeaker\n\n,\nspeaker,text\n\n03,"a, b"\n,\nNA,c; d\n,\n',
        'sep=;\nspeaker;text;;\n03;a, b;;\nNA;"c; d"\n',
        ',speaker,text\n0,03,"a, b"\n1,NA,c; d\n',
        'speaker,text\n03,"a, b"\nspeaker,text\nNA,c; d\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content).to_dict("list") == {"speaker": ["03", "NA"], "text": ["a, b", "c; d"]}


def test_a_header_of_unknown_names_is_found_by_shape(tmp_path):
    table = read(tmp_path, "My export, 2024\n\nau1;au2;au3\n1,5;2,5;3,5\n1,5;2,5;3,5\n")
    assert (list(table), list(table.index)) == (["au1", "au2", "au3"], [4, 5])


def test_rows_are_numbered_by_their_line(tmp_path):
    assert list(read(tmp_path, 'Title\n\nid,text\n1,"two\nlines"\n\n2,x\n').index) == [4, 7]


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    table = read(tmp_path, 'id\ttext\n1\t"Well\n2\tso"\n3\t"Hi" he said\n4\t"a ""b"""\n')
    assert list(table["text"]) == ['"Well', 'so"', '"Hi" he said', 'a "b"']


def test_json_lines_keep_numbers_as_written(tmp_path):
    table = read(
        tmp_path, '{"ID": 12345678901234567890, "end": 1.50}\n\n{"id": "\'=a", "end": null}\n', "t.jsonl"
    )
    assert table.to_dict("index") == {
        1: {"id": "12345678901234567890", "end": "1.50"},
        3: {"id": "'=a", "end": ""},
    }


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        (",,\n,,\n", "t.csv", "no header"),
        ("id,text\n1,a".encode("utf-16-le"), "t.csv", "UTF-8"),
        (bytes(range(256)), "t.csv", "UTF-8"),
        ("```csv\nid,text\n1,a\n```\n", "t.csv", "row 4 is a code fence"),
        ("SPEAKER call 1 0.5 2.0 <NA> <NA> ann <NA> <NA>", "call.rttm", "speaker turns .*path, start, end"),
        ('File type = "ooTextFile"', "call.TextGrid", "Praat TextGrid"),
        ("call call.wav", "wav.scp", "Kaldi"),
        (b"\0\0\0 ftypisom", "face.mp4", "a recording, where a table belongs.*OpenFace"),
        ("id,text", "t.xlsx", "not a workbook"),
        ("id,text\n1,a, b\n", "t.csv", "row 2 has more cells"),
        ('id,text\n1,"a\n2,b\n', "t.csv", "row 2 cannot be read"),
        ("id,ID\n1,2\n", "t.csv", "more than one column called id"),
        ('{"id": 1}\n[1]\n', "t.jsonl", "row 2 is not a JSON object"),
        ('{"id": "\\ud800"}\n', "t.jsonl", "row 1"),
    ],
)
def test_unreadable_tables_name_the_cause(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_a_table_over_the_limit_is_not_read(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        read_table(tmp_path / "big.csv")


def numbers(tmp_path, content, clock_unit=None):
    read(tmp_path, content)
    return open_table(tmp_path / "table.csv").numbers("end", clock_unit)


def test_decimal_commas_are_read_unless_they_may_mark_thousands(tmp_path):
    values = numbers(tmp_path, "id;end\na;1,234\nb;\nc;2\n")
    np.testing.assert_equal(values, [1.234, np.nan, 2])
    assert list(numbers(tmp_path, 'id,end\na,"1,234"\nb,"0,5"\n')) == [1.234, 0.5]
    for content in ('id,end\na,"1,234"\n', "id;end\na;1,234\nb;0.5\n"):
        with pytest.raises(InputError, match=r"row 2.*decimals or thousands"):
            numbers(tmp_path, content)
    for cell in ("0:12", "1e999", "1_0", "1.234,5"):
        with pytest.raises(InputError, match=r"row 2.*plain number"):
            numbers(tmp_path, f"id;end\na;{cell}\n")


def test_formulas_are_guarded_and_numbers_are_not(capsys):
    ids = ["=1+1", "-3g5yACwYnA", "@a", " +b", "\rc", "'=d", "'tis", "-1.5"]
    write_table(pd.DataFrame({"=id": ids, "p": np.float32([-0.1] * 7 + [np.nan])}), None)
    guarded = ["'=1+1", "'-3g5yACwYnA", "'@a", "' +b", '"\'\rc"', "''=d", "'tis"]
    assert capsys.readouterr().out == "'=id,p\n" + "".join(f"{cell},-0.1\n" for cell in guarded) + "-1.5,\n"


def test_control_characters_do_not_reach_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_table(pd.DataFrame({"id": ["a\x1b[2J"]}), None)
    assert capsys.readouterr().out == "id\na\\x1b[2J\n"


def test_json_lines_are_exact(tmp_path):
    write_table(
        pd.DataFrame({"id": ["-a"], "p": [np.nan], "n": pd.array([1], "Int64")}), tmp_path / "t.jsonl"
    )
    assert json.loads((tmp_path / "t.jsonl").read_text()) == {"id": "-a", "p": None, "n": 1}


@given(
    st.lists(st.tuples(AWKWARD, AWKWARD), min_size=1, max_size=6), st.sampled_from(["csv", "tsv", "jsonl"])
)
def test_what_is_written_is_read_back(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"round-trip.{suffix}"
    write_table(pd.DataFrame(rows, columns=["id", "text"]), path)
    assert list(read_table(path).itertuples(index=False, name=None)) == rows


def test_times_may_be_written_as_on_a_clock(tmp_path):
    values = numbers(tmp_path, "id;end\na;1:23.5\nb;00:01:23\nc;01:00:02,250\nd;1500\n", 0.001)
    assert list(values) == [83.5, 83, 3602.25, 1.5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("words", ["José", "Müller sagt: „schön“ für 5 €", "l\u2019été, ça va…"])
def test_the_encodings_that_spreadsheets_write(tmp_path, encoding, words):
    table = read(tmp_path, f'speaker,text\r\n03,"{words}"\r\n'.encode(encoding))
    assert table.to_dict("list") == {"speaker": ["03"], "text": [words]}


@given(
    st.lists(
        st.text(st.characters(categories=["L", "M", "N", "S", "Po"]), min_size=1), min_size=1, max_size=4
    )
)
def test_utf_8_is_never_taken_for_anything_else(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    write_table(pd.DataFrame({"id": "a", "text": cells}), path)
    assert list(read_table(path)["text"]) == cells


@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "p.json", "p.jsonl", "p.xlsx"])
def test_a_table_is_written_as_its_name_says(tmp_path, name):
    frame = pd.DataFrame({"id": ["=1+1", "{=A1}", "03", "http://a.example"], "p": [0.5, 1.5, None, 2.5]})
    write_table(frame, tmp_path / name)
    assert read_table(tmp_path / name).to_dict("list") == {
        "id": list(frame["id"]),
        "p": ["0.5", "1.5", "", "2.5"],
    }
    readers = {
        "p.json": pd.read_json,
        "p.jsonl": lambda path: pd.read_json(path, lines=True),
        "p.xlsx": lambda path: pd.read_excel(path, engine="calamine"),
    }
    pd.testing.assert_series_equal(readers.get(name, pd.read_csv)(tmp_path / name)["p"], frame["p"])


def test_a_workbook_is_read_unless_several_sheets_hold_rows(tmp_path):
    rows = pd.DataFrame({"speaker": [3], "end": [datetime.time(0, 1, 23)]})
    for name, other in {"one.xlsx": pd.DataFrame({"Made in May": []}), "two.xlsx": rows}.items():
        with pd.ExcelWriter(tmp_path / name, engine="xlsxwriter") as workbook:
            other.to_excel(workbook, sheet_name="first", index=False)
            rows.to_excel(workbook, sheet_name="second", index=False, startrow=2)
    assert read_table(tmp_path / "one.xlsx").to_dict("list") == {"speaker": ["3"], "end": ["00:01:23"]}
    with pytest.raises(InputError, match="sheets first, second"):
        read_table(tmp_path / "two.xlsx")
