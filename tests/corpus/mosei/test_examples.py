import logging
import re
import runpy
import sys
from pathlib import Path

import pytest

from speakergraph.emotion.recognizer import EmotionRecognizer


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        path = Path(__file__).parents[3] / "examples" / name
        monkeypatch.setattr(sys, "argv", [str(path), *map(str, arguments)])
        runpy.run_path(str(path), run_name="__main__")
        return capsys.readouterr().out

    yield run
    logging.getLogger("speakergraph").setLevel(logging.NOTSET)


@pytest.mark.parametrize(("name", "visual"), [("mosei_csd.py", 711), ("mosei_pickle.py", 35)])
def test_feature_examples_learn_their_stand_ins_and_say_so(run, tmp_path, name, visual):
    shown = run(name, "--out", tmp_path / "run")
    assert "generated stand-in" in shown
    assert f"'text': 300, 'visual': {visual}, 'audio': 74" in shown
    assert float(re.search(r"whole speaker +([\d.]+)", shown)[1]) > 55
    assert len(EmotionRecognizer.load(tmp_path / "run").emotions_) == 6


def test_the_pickle_example_prints_mmsas_measures_of_the_sentiment(run):
    assert re.search(r"Non0_acc_2 +0\.\d{4}", run("mosei_pickle.py", "--sentiment"))


def test_the_transcript_example(run):
    pytest.importorskip("transformers")
    shown = run("mosei_transcripts.py")
    assert "generated stand-in" in shown
    assert re.findall(r"(\w+): test UAR \d+\.\d; with each sentence alone", shown) == ["amfn", "sagmn"]
