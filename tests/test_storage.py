import json
import os

import numpy as np
import pytest

from speakergraph import storage
from speakergraph.errors import InputError


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "a.txt").write_text("old")

    def write():
        with storage.atomic_file(tmp_path / "a.txt") as partial:
            partial.write_text("ne")
            raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space"):
        write()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_a_link_a_private_mode_and_a_pipe_survive(tmp_path):
    (tmp_path / "real").touch(mode=0o600)
    (tmp_path / "link").symlink_to("real")
    os.mkfifo(tmp_path / "pipe")
    with storage.atomic_file(tmp_path / "link") as partial, storage.atomic_file(tmp_path / "pipe") as pipe:
        partial.write_text("new")
    assert pipe.is_fifo()
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_folder_is_replaced_only_if_it_is_empty(tmp_path):
    (tmp_path / "out").mkdir()
    with storage.atomic_folder(tmp_path / "out") as folder:
        (folder / "second").touch()
    with pytest.raises(InputError, match="already exists"), storage.atomic_folder(tmp_path / "out"):
        pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out", "second"]


def test_the_current_folder_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="current folder"), storage.atomic_folder("."):
        pytest.fail("the work began")


def test_of_two_writers_the_first_to_finish_is_kept(tmp_path):
    def race():
        with storage.atomic_folder(tmp_path / "out") as slow:
            with storage.atomic_folder(tmp_path / "out") as quick:
                (quick / "quick").touch()
            (slow / "slow").touch()  # the other writer has not taken this one for dead

    with pytest.raises(InputError, match="already exists"):
        race()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["out", "quick"]


def test_settings_are_refused_when_missing_changed_or_newer(tmp_path):
    with pytest.raises(InputError, match=r"no run\.json"):
        storage.read_settings(tmp_path, "run", 2)
    storage.write_settings(tmp_path, "run", 2, {"k": 16, "sizes": {10: (1, 2), 9: 0.1}})
    assert storage.read_settings(tmp_path, "run", 3) == {"k": 16, "sizes": {"10": [1, 2], "9": 0.1}}
    with pytest.raises(InputError, match="newer speakergraph"):
        storage.read_settings(tmp_path, "run", 1)
    text = (tmp_path / "run.json").read_text()
    for broken in (text.replace('"k": 16', '"k": 17'), text[:30], "[]", json.dumps({"version": "x"})):
        (tmp_path / "run.json").write_text(broken)
        with pytest.raises(InputError, match=r"run\.json is damaged"):
            storage.read_settings(tmp_path, "run", 2)


def test_tensors_round_trip_and_no_changed_byte_goes_unseen(tmp_path):
    arrays = {"t": np.arange(6.0).reshape(2, 3).T, "scalar": np.array(3), "none": np.zeros((0, 2), bool)}
    path = tmp_path / "a.safetensors"
    storage.save_tensors(path, arrays)
    np.testing.assert_equal(storage.load_tensors(path), arrays)
    content = path.read_bytes()
    for position in range(len(content)):
        path.write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
        with pytest.raises(InputError, match="damaged"):
            storage.load_tensors(path)
