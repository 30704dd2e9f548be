import os
import signal
import sys

import pytest

import speakergraph as sg
from speakergraph.corpus.generated import generate_corpus
from speakergraph.emotion.training import Training


@pytest.fixture(scope="module")
def corpus():
    return generate_corpus(10, 12, steps=(1, 3))


def test_ctrl_c_interrupts_and_sigterm_keeps_its_fatal_default(corpus, monkeypatch):
    handlers = [signal.getsignal(signal.SIGTERM)]

    def interrupt(*_):
        handlers.append(signal.getsignal(signal.SIGTERM))
        raise KeyboardInterrupt

    monkeypatch.setattr(Training, "forward", interrupt)
    with pytest.raises(KeyboardInterrupt):
        sg.EmotionRecognizer(epochs=1).fit(corpus)
    assert handlers == [signal.SIG_DFL] * 2


def test_a_surrounding_slurm_job_changes_nothing(corpus, tmp_path, monkeypatch):
    expected = sg.EmotionRecognizer(epochs=1).fit(corpus).history_
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    monkeypatch.setattr(os, "environ", {**os.environ, "SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job"})
    assert sg.EmotionRecognizer(epochs=1).fit(corpus).history_ == expected


def test_a_notebook_is_told_why_it_cannot_use_several_devices(corpus, monkeypatch):
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    with pytest.raises(sg.InputError, match=r"notebook.*script"):
        sg.EmotionRecognizer(epochs=1).fit(corpus, devices=2)
