import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import speakergraph as sg
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion import training

STORED = Path(__file__).with_name("stored")


@pytest.fixture(scope="module")
def corpus():
    return generate_corpus(10, 12, steps=(1, 3))


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    sg.EmotionRecognizer(epochs=4, device="cpu").fit(corpus, folder)
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("epochs_saved", [0, 1, 3])
def test_a_run_stopped_by_a_full_disk_resumes_to_the_very_same_weights(
    epochs_saved, corpus, run, tmp_path, monkeypatch
):
    save, saves = training.save_tensors, iter(range(99))

    def fill_up(*arguments):
        if next(saves) == epochs_saved:
            raise OSError(errno.ENOSPC, "No space left on device")
        save(*arguments)

    monkeypatch.setattr(training, "save_tensors", fill_up)
    with pytest.raises(OSError, match="No space"):
        sg.EmotionRecognizer(epochs=4, device="cpu").fit(corpus, tmp_path)
    with pytest.raises(sg.InputError, match="still unfinished"):
        sg.EmotionRecognizer.load(tmp_path)
    sg.EmotionRecognizer(epochs=4, device="cpu").fit(corpus, tmp_path)
    assert next(saves) == 5
    assert contents(tmp_path) == contents(run)


def test_nothing_is_overwritten(corpus, run, tmp_path):
    before = contents(run)
    assert len(sg.EmotionRecognizer(epochs=4).fit(corpus, run).history_) == 4
    with pytest.raises(sg.InputError, match="differs in seed"):
        sg.EmotionRecognizer(epochs=4, seed=1).fit(corpus, run)
    with pytest.raises(sg.InputError, match="differs in data"):
        sg.EmotionRecognizer(epochs=4).fit(generate_corpus(10, 12, steps=(1, 3), seed=1), run)
    with pytest.raises(sg.InputError, match="already exists"):
        sg.EmotionRecognizer.load(run).save(run)
    assert contents(run) == before
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(sg.InputError, match="is not a run"):
        sg.EmotionRecognizer(epochs=1).fit(corpus, tmp_path)


def test_a_damaged_or_newer_run_is_refused_by_name(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "copy")
    weights = folder / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"oops")
    with pytest.raises(sg.InputError, match=r"weights\.safetensors is damaged"):
        sg.EmotionRecognizer.load(folder)
    (folder / "run.json").write_text(json.dumps({"version": 99}))
    with pytest.raises(sg.InputError, match="copy was written by a newer"):
        sg.EmotionRecognizer.load(folder)


def test_a_run_stored_in_format_1_still_predicts_the_same():
    probabilities = sg.EmotionRecognizer.load(STORED / "run-1").probabilities(STORED / "run-1-corpus")
    np.testing.assert_allclose(
        probabilities, json.loads((STORED / "run-1-expected.json").read_text()), atol=1e-4
    )
