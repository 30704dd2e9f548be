import hashlib
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from speakergraph.corpus.mosei import folds
from speakergraph.corpus.mosei.folds import read_folds, standard_folds
from speakergraph.errors import InputError

SDK_TEXT = b"standard_train_fold=['007', '-a_b']\nstandard_valid_fold=['c']\n\nstandard_test_fold = [\n'd']\n"
EXPECTED = {"007": "train", "-a_b": "train", "c": "valid", "d": "test"}


@pytest.fixture
def server(monkeypatch, tmp_path):
    """A loopback stand-in for the SDK's host. Each request takes the next (status, body) of ``answers``."""
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(len(SDK_TEXT)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("SPEAKERGRAPH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(folds, "SDK_URL", f"http://127.0.0.1:{http.server_port}/{folds.SDK_FILE}")
        monkeypatch.setattr(folds, "SDK_SHA256", hashlib.sha256(SDK_TEXT).hexdigest())
        yield answers
        http.shutdown()


def test_the_download_happens_once_and_again_if_the_copy_is_damaged(server, tmp_path):
    server += [(200, SDK_TEXT)] * 2
    assert standard_folds(tmp_path) == standard_folds(tmp_path) == EXPECTED
    assert len(server) == 1
    (tmp_path / "cache" / "downloads" / folds.SDK_FILE).write_bytes(SDK_TEXT.replace(b"007", b"008"))
    assert standard_folds(tmp_path) == EXPECTED
    assert not server


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((404, b""), "404"),
        ((200, SDK_TEXT[:30]), "checksum"),
        ((200, SDK_TEXT.replace(b"c", b"e")), "checksum"),
    ],
)
def test_a_bad_download_is_not_kept_and_names_the_remedy(server, tmp_path, answer, message):
    server.append(answer)
    with pytest.raises(InputError, match=f"{message}.*`folds`"):
        standard_folds(tmp_path)
    assert not list(tmp_path.rglob("*.py"))


def test_the_sdk_file_is_parsed_and_not_run(tmp_path):
    touch = f"open({str(tmp_path / 'touched')!r}, 'w')"
    (tmp_path / "folds.py").write_bytes(f"{touch}\n".encode() + SDK_TEXT)
    assert read_folds(tmp_path / "folds.py") == EXPECTED
    (tmp_path / "folds.py").write_bytes(SDK_TEXT.replace(b"['c']", f"[{touch}]".encode()))
    with pytest.raises(InputError, match="lists of strings"):
        read_folds(tmp_path / "folds.py")
    assert not (tmp_path / "touched").exists()


def test_three_lists_go_by_their_names_or_else_their_order(tmp_path):
    lists = {"test_split.txt": "d", "Train.txt": "\ufeff007\r\n\r\n -a_b \r\n", "dev.txt": "c\n"}
    for name, text in lists.items():
        (tmp_path / name).write_bytes(text.encode())
    assert read_folds(tmp_path) == read_folds([tmp_path / name for name in lists]) == EXPECTED
    unnamed = [(tmp_path / name).rename(tmp_path / f"{len(name)}.txt") for name in ("Train.txt", "dev.txt")]
    assert read_folds([*unnamed, tmp_path / "test_split.txt"]) == EXPECTED
    with pytest.raises(InputError, match="one id list each"):
        read_folds(tmp_path)


@pytest.mark.parametrize(
    ("test_ids", "message"),
    [
        (b"a", "in both train and test"),
        (b"", "no videos"),
        (b"#NAME?", "not a video id"),
        (b"\xff\xfed\0", "UTF-8"),
    ],
)
def test_faulty_lists_are_named(tmp_path, test_ids, message):
    for name, ids in {"train": b"a", "valid": b"b", "test": test_ids}.items():
        (tmp_path / f"{name}.txt").write_bytes(ids)
    with pytest.raises(InputError, match=message):
        read_folds(tmp_path)


def test_the_real_lists(shared_data):
    assert Counter(read_folds(shared_data / "mosei" / "folds").values()) == {
        "train": 2249,
        "valid": 300,
        "test": 678,
    }
