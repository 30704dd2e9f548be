import numpy as np
import pytest

from speakergraph.audio.clip import Clip
from speakergraph.errors import InputError
from speakergraph.features.faces import read_face_table, read_faces


def faces(tmp_path, content, *spans):
    (tmp_path / "f.csv").write_text(content)
    return read_faces([Clip(tmp_path / "f.csv", *span) for span in spans or [()]])


@pytest.mark.parametrize(
    "content",
    [
        "frame, face_id, timestamp, AU01_r, AU02_r\n1, 0, 0.0, 1.5, 2\n2, 0, 0.5, 3, 4\n3, 0, 1.0, 5, 6\n",
        "Frame,StartTime,EndTime,AU01_r,AU02_r\n2,1,1.5,5,6\n0,0,0.5,1.5,2\n1,0.5,1,3,4\n",
        "Faces\n\nStart Time;AU01 r;AU02 r\n0;1,5;2\n0,5;3;4\n;;\n1;5;6\n",
        "timestamp\tAU01_r\tAU02_r\n0\t1,5\t2\n0,5\t3\t4\n1\t5\t6\n",
        "time,AU01_r,blank,AU02_r\n0,1.5,,2\n0.5,3,,4\n1,5,,6\n",
        ",input,time,AU01_r,AU02_r\n0,v1.mp4,0,1.5,2\n1,v1.mp4,0.5,3,4\n2,v1.mp4,1,5,6\n",
    ],
)
def test_times_place_the_rows_and_are_not_features(tmp_path, content):
    found = faces(tmp_path, content, (0, 1), (0.5, None))
    assert (found.faults, found.columns) == ({}, ["au01_r", "au02_r"])
    assert [found.frames(row).tolist() for row in (0, 1)] == [[[1.5, 2], [3, 4]], [[3, 4], [5, 6]]]
    assert found.seconds(0) == 1


def test_the_nearest_good_frame_stands_in_for_a_lost_one(tmp_path):
    rows = "0,1,1\n1,0,0\n2,1,-inf\n3,1,1e300\n4,1,\n5,1,7\n"
    found = faces(tmp_path, "timestamp,success,au\n" + rows, (), (1, 4))
    assert found.frames(0)[:, 1].tolist() == [1, 1, 1, 7, 7, 7]
    assert found.frames(1) is None


def test_columns_are_matched_by_name(tmp_path):
    for name, content in {
        "a": "x,y\n1,2\n",
        "b": "y,x\n2,1\n",
        "c": "x,z\n1,2\n",
        "d": "z,y,x\n3,2,1\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(content)
    found = read_faces([Clip(tmp_path / f"{name}.csv") for name in "abcd"])
    assert found.frames(1).tolist() == [[1, 2]]
    assert ["lacks y" in found.faults[2], "also has z" in found.faults[3]] == [True, True]
    assert read_faces([Clip(tmp_path / "d.csv")], ["x", "y"]).frames(0).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("content", "spans", "message"),
    [
        ("0,0.0,0.5,0.25\n1,0.1,0.5,0.25\n", [], "no header"),
        ("frame,timestamp\n1,0\n", [], "no face features"),
        ("timestamp,au\n", [], "no face features"),
        ("timestamp,au\n0,1\n1,oops\n", [], "row 3: au is 'oops'"),
        ("timestamp,au\n0,1\n,2\n", [], "row 3: timestamp has no value"),
        ("timestamp,au\n0,1\ninf,2\n", [], "row 3: timestamp has no value"),
        ("face_id,timestamp,au\n0,0,1\n1,0,2\n", [], "more than one face"),
        ("frame,au\n0,1\n1,2\n", [(0, 1), (1, 2)], "no times"),
        ("timestamp,au\n0,1\n1,2\n", [(30, 31)], "the row goes on"),
        ("timestamp,au\n0,1\n1,2\n", [(1, 0.5)], "not after start"),
    ],
)
def test_faults_are_named(tmp_path, content, spans, message):
    [fault] = set(faces(tmp_path, content, *spans).faults.values())
    assert message in fault
    assert "f.csv" in fault


def test_arrays(tmp_path):
    np.save(tmp_path / "good.npy", np.arange(4).reshape(2, 2))
    np.save(tmp_path / "flat.npy", np.arange(4))
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    np.save(tmp_path / "wide.npy", np.ones((1, 20_000), bool))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "good.npy").read_bytes()[:-4])
    found = read_faces(
        [Clip(tmp_path / f"{name}.npy") for name in ("good", "flat", "objects", "wide", "cut", "gone")]
    )
    assert found.frames(0).tolist() == [[0, 1], [2, 3]]
    assert len(found.faults) == 5


def test_openfaces_two_and_three_dimensional_landmarks_are_both_kept(tmp_path):
    lines = [
        "frame, timestamp, Success, x_0, X_0",
        "1, 0.0, 1, 310, -42",
        "2, 0.04, 1, -nan(ind), -nan",
        "3, 0.08, 1, 312, -40",
    ]
    (tmp_path / "face.csv").write_text("\n".join(lines))
    table = read_face_table(tmp_path / "face.csv")
    assert table.columns == ["success", "x_0", "X_0"]
    assert table.cut(Clip(tmp_path)).tolist() == [[1, 310, -42], [1, 310, -42], [1, 312, -40]]
    with pytest.raises(InputError, match=r"ends at 0\.08 s, but the row goes on to 600 s"):
        table.cut(Clip(tmp_path, 0, 600))


@pytest.mark.parametrize("header", ["Timestamp", "Timestamp (ms)"])
def test_an_imotions_export_gives_seconds_and_only_face_features(tmp_path, header):
    rows = [f"20170301\t30\tMALE\t{40 * frame}\t{frame}\t{frame}" for frame in range(100)]
    (tmp_path / "facet.txt").write_text(
        "\n".join([f"#Study\n\nExportDate\tAge\tGender\t{header}\tFrameNo\tAU1 Evidence", *rows])
    )
    table = read_face_table(tmp_path / "facet.txt")
    assert (table.columns, table.cut(Clip(tmp_path, 1, 1.1)).tolist()) == (
        ["au1_evidence"],
        [[25], [26], [27]],
    )
    assert read_face_table(tmp_path / "facet.txt", ["age"]).columns == ["age", "au1_evidence"]
