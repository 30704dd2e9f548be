import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from speakergraph.audio.clip import Clip
from speakergraph.corpus.corpus import Corpus, CorpusWriter
from speakergraph.corpus.generated import generate_corpus, generate_recordings
from speakergraph.errors import InputError
from speakergraph.limits import MAX_STEPS, MAX_WIDTH
from speakergraph.storage import cache_folder

STORED = Path(__file__).parent / "stored" / "corpus-v1"


def small_corpus(out=None, dtype=np.float32):
    with CorpusWriter(out, ["text", "never", "audio"], dtype) as writer:
        writer.add({"text": np.array([[1.0], [3.0]])})
        writer.add({})
        writer.add({"text": np.array([[5.0]]), "audio": np.array([[1.0, 2.0], [3.0, 4.0]])}, steps=2)
        table = pd.DataFrame(
            {
                "id": ["-a", "NA", "é"],
                "speaker": ["03", "", "3"],
                "clip": ["", "", "/a.wav"],
                "end": [None, None, 1.5],
            }
        )
        y, voice = np.array([1, -1, 0]), np.eye(3, 2, dtype=np.float32)
        return writer.finish(table, emotions=["anger", "sad"], y=y, voice=voice, front_end={"generated": 1})


def assert_is_the_small_corpus(corpus):
    assert corpus.table[["id", "speaker", "note"]].to_numpy().tolist() == [
        ["-a", "03", "no audio"],
        ["NA", "", "no input"],
        ["é", "3", ""],
    ]
    assert corpus.features["text"].tolist() == [[1], [3], [5], [5]]
    assert corpus.features["audio"].tolist() == [[0, 0], [0, 0], [1, 2], [3, 4]]
    assert (corpus.start.tolist(), corpus.lengths.tolist()) == ([0, 2, 2], [2, 0, 2])
    np.testing.assert_equal(corpus.present, {"text": [True, False, True], "audio": [False, False, True]})
    assert (corpus.emotions, corpus.y.tolist(), corpus.front_end) == (
        ["anger", "sad"],
        [1, -1, 0],
        {"generated": 1},
    )
    assert corpus.voice.tolist() == [[1, 0], [0, 1], [0, 0]]
    assert corpus.clips() == [None, None, Clip("/a.wav", None, 1.5)]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_way_of_holding_a_corpus_agrees(tmp_path, dtype):
    small_corpus(dtype=dtype).save(tmp_path / "saved")
    written = small_corpus(tmp_path / "written", dtype)
    for corpus in (small_corpus(dtype=dtype), written, *map(Corpus.open, tmp_path.iterdir())):
        assert_is_the_small_corpus(corpus)
        assert corpus.features["audio"].dtype == dtype
        assert isinstance(corpus.features["audio"].base, np.memmap)


def test_a_corpus_stored_by_the_first_release_opens():
    assert_is_the_small_corpus(Corpus.open(STORED))


def test_a_temporary_corpus_leaves_no_file():
    corpus = small_corpus()
    assert len(corpus) == 3
    assert not [path for path in cache_folder().iterdir() if path.is_file() and path.name.startswith("tmp")]


def test_a_selection_shares_features_and_saves_only_its_rows(tmp_path):
    corpus = small_corpus()
    chosen = corpus.select([2, 1])
    assert chosen.features["audio"] is corpus.features["audio"]
    chosen.save(tmp_path / "out")
    assert Corpus.open(tmp_path / "out").features["audio"].tolist() == [[1, 2], [3, 4]]
    corpus.select([1]).save(tmp_path / "nothing")
    assert Corpus.open(tmp_path / "nothing").features["audio"].shape == (0, 2)


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("*")))
@pytest.mark.parametrize("harm", ["remove", "truncate", "change"])
def test_damage_to_any_file_is_refused_by_name(tmp_path, name, harm):
    path = Path(shutil.copytree(STORED, tmp_path / "corpus")) / name
    content = path.read_bytes()
    path.unlink()
    if harm != "remove":
        path.write_bytes(content[:-9] if harm == "truncate" else content[:-9] + b"7" + content[-8:])
    with pytest.raises(InputError, match=name):
        Corpus.open(path.parent)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.ones((2, 3)), "row 7: its a features are 3 wide, where 2"),
        (np.array([[1, np.nan]]), "NaN"),
        (np.array([[1, 1e300]]), "too large"),
        (np.ones((MAX_STEPS + 1, 2)), "limit is 20,000"),
    ],
)
def test_bad_features_are_named_and_nothing_is_published(tmp_path, frames, message):
    with pytest.raises(InputError, match=message), CorpusWriter(tmp_path / "out", {"a": 2}) as writer:
        writer.add({"a": frames}, name="row 7")
    assert not list(tmp_path.iterdir())


def test_the_width_limit_and_an_unfinished_writer(tmp_path):
    with CorpusWriter(tmp_path / "out", ["a"]) as writer, pytest.raises(InputError, match="limit"):
        writer.add({"a": np.ones((1, MAX_WIDTH + 1))})
    assert not list(tmp_path.iterdir())


def test_in_the_generated_corpus_a_speakers_other_utterances_help():
    corpus = generate_corpus(speakers=40)
    plain = np.array(
        [np.hstack([corpus.steps(m, row).mean(0) for m in corpus.features]) for row in range(800)]
    )
    centred = plain - plain.reshape(40, 20, -1).mean(axis=1).repeat(20, axis=0)
    train = (corpus.table["split"] == "train").to_numpy()

    def accuracy(x):
        weights = np.linalg.lstsq(x[train], np.eye(4)[corpus.y[train]] - 0.25)[0]
        return ((x[~train] @ weights).argmax(axis=1) == corpus.y[~train]).mean()

    assert accuracy(centred) > accuracy(plain) + 0.15


def test_generated_recordings_never_replace_a_users_manifest(tmp_path):
    (tmp_path / "manifest.csv").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        generate_recordings(tmp_path)
    assert (tmp_path / "manifest.csv").read_text() == "mine"
