import json
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakergraph.corpus import tables
from speakergraph.corpus.tables import numbers, read_table, write_table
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
        ("id,text\n1,é".encode("cp1252"), "t.csv", "UTF-8"),
        ("id,text\n1,a".encode("utf-16-le"), "t.csv", "UTF-8"),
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


def test_decimal_commas_are_read_unless_they_may_mark_thousands(tmp_path):
    values = numbers(read(tmp_path, "id;end\na;1,234\nb;\nc;2\n"), "end", "t")
    np.testing.assert_equal(values, [1.234, np.nan, 2])
    assert list(numbers(read(tmp_path, 'id,end\na,"1,234"\nb,"0,5"\n'), "end", "t")) == [1.234, 0.5]
    for content in ('id,end\na,"1,234"\n', "id;end\na;1,234\nb;0.5\n"):
        with pytest.raises(InputError, match=r"row 2.*decimals or thousands"):
            numbers(read(tmp_path, content), "end", "t")
    for cell in ("0:12", "1e999", "1_0", "1.234,5"):
        with pytest.raises(InputError, match=r"row 2.*plain number"):
            numbers(read(tmp_path, f"id;end\na;{cell}\n"), "end", "t")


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
