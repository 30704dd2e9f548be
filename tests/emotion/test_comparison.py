import base64
import json
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import soundfile
from filelock import FileLock

from speakergraph.audio.decoding import decode
from speakergraph.cli.app import main
from speakergraph.corpus.generated import generate_corpus, generate_recordings
from speakergraph.emotion.comparators import COMPARATORS, comparator_decisions, lacks_frames
from speakergraph.emotion.comparison import SYSTEMS, compare
from speakergraph.emotion.cross_validation import cross_validate
from speakergraph.emotion.inputs import load_corpus
from speakergraph.emotion.recognizer import EmotionRecognizer
from speakergraph.errors import InputError
from speakergraph.features.mfcc import MFCC
from speakergraph.metrics.emotion import uar
from speakergraph.report.comparison import write_report

HOSTILE = "<i>$x_{$"
QUICK = {"epochs": 1, "hidden_channels": {"text": 8, "audio": 8}}
QUICK_AUDIO = {"epochs": 1, "hidden_channels": 8}
PAIR = {"models": ["sagmn", "amfn"], "seeds": 2, "parts": 1, **QUICK}


@pytest.fixture(scope="module")
def corpus():
    corpus = generate_corpus(speakers=10, utterances=12, widths={"text": 3, "audio": 4}, steps=(2, 4))
    corpus.table["speaker"] = HOSTILE + corpus.table["speaker"]
    corpus.lengths[np.flatnonzero(corpus.table["split"] == "test")[0]] = 0
    return replace(corpus, emotions=[HOSTILE, *corpus.emotions[1:]])


@pytest.fixture(scope="module")
def finished(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    return folder, compare(corpus, folder, **PAIR)


def test_results_are_the_stored_runs_own_scores(corpus, finished):
    folder, (results, _) = finished
    assert json.loads((folder / "results.json").read_text()) == results
    means = {}
    for name, system in results["systems"].items():
        scores = [
            EmotionRecognizer.load(folder / "runs" / f"{name}-seed{seed}").evaluate(corpus) for seed in (0, 1)
        ]
        assert [run["scores"] for run in system["runs"]] == scores
        alone = [each["conditions"]["alone"]["per_emotion"][HOSTILE]["uar"] for each in scores]
        assert system["deviation"]["conditions"]["alone"]["per_emotion"][HOSTILE]["uar"] == np.std(
            alone, ddof=1
        )
        means[name] = np.mean([each["uar"] for each in scores])
        assert system["mean"]["uar"] == means[name]
    gain = results["gain"]
    assert gain["low"] <= gain["estimate"] == pytest.approx(means["sagmn"] - means["amfn"])
    assert (results["parts"]["test"], results["left_out"]) == ({"utterances": 23, "speakers": 2}, 1)


def test_more_models_are_added_without_training_the_others_again(corpus, finished, tmp_path):
    folder = shutil.copytree(finished[0], tmp_path / "copy")
    shutil.rmtree(folder / "runs")
    results, _ = compare(corpus, folder, seeds=1, parts=1, **QUICK)
    assert list(results["systems"]) == list(SYSTEMS)
    assert {system["runs"][0]["scores"]["count"] for system in results["systems"].values()} == {23}
    assert sorted(run.name[:-6] for run in (folder / "runs").iterdir()) == [
        "graph-mfn",
        "lf-lstm",
        "mfn",
        "p-amfn",
    ]


def test_other_data_or_settings_are_never_mixed_in(corpus, finished):
    folder, before = finished[0], (finished[0] / "results.json").read_bytes()
    audio = corpus.features["audio"].copy()
    audio[-1, 0] += 0.01
    for changed in (
        replace(corpus, features={**corpus.features, "audio": audio}),
        replace(corpus, y=np.roll(corpus.y, 1)),
        replace(corpus, table=corpus.table.replace({"split": {"valid": "test", "test": "valid"}})),
    ):
        with pytest.raises(InputError, match="differs in data"):
            compare(changed, folder, **PAIR)
    for change in ({"epochs": 2}, {"preset": "paper"}):
        with pytest.raises(InputError, match=f"differs in {next(iter(change))}"):
            compare(corpus, folder, **{**PAIR, **change})
    with FileLock(folder / ".lock"), pytest.raises(InputError, match="Another command"):
        compare(corpus, folder, **PAIR)
    assert (folder / "results.json").read_bytes() == before


def test_bad_requests_are_refused_before_the_input_is_read(tmp_path):
    (tmp_path / "notes.txt").touch()
    for message, request in {
        "no model 'svm'": {"models": ["svm"]},
        "no preset": {"preset": "x"},
        "left as it is": {},
    }.items():
        with pytest.raises(InputError, match=message):
            compare("missing.csv", tmp_path, **request)


def test_the_report_has_every_part_and_keeps_names_as_text(finished, tmp_path):
    write_report(finished[1], tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    mean, deviation = (
        100 * finished[1].results["systems"]["sagmn"][key]["uar"] for key in ("mean", "deviation")
    )
    for text in (
        f"{mean:.1f} ± {deviation:.1f}",
        "Always the majority",
        "95% interval",
        "one emotion",
        "&lt;i&gt;$x_{$",
    ):
        assert text in html
    assert "<i>" not in html
    assert "ot applicable" not in html
    pictures = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall(r'base64,([^"]*)', html)]
    assert HOSTILE in pictures[1].itertext()
    assert {"AMFN", "SaGMN", "voice similarity"} <= set(pictures[2].itertext())
    # One epoch has no curve, and two speakers no graph of voices.
    assert len(pictures) == 3
    assert {path.name for path in (tmp_path / "report-figures").iterdir()} == {
        f"{name}.{suffix}" for name in ("models", "confusion", "memory") for suffix in ("pdf", "png")
    }
    table = pd.read_csv(tmp_path / "report-tables" / "models.csv", index_col="model")
    assert list(table.loc["SaGMN", ["UAR", "UAR deviation"]]) == pytest.approx([mean, deviation])
    assert len(list(tmp_path.glob("report-tables/*.tex"))) == html.count("<table>")


def test_transcripts_alone_mark_what_does_not_apply(tmp_path, capsys):
    corpus = generate_corpus(10, 8, {"text": 3}, (2, 3), multi_label=True)
    replace(corpus, voice=None).save(tmp_path / "corpus")
    options = ["--seeds", "1", "--parts", "1", "--epochs", "1", "--models", "SaGMN, p-amfn,graph-mfn,gmm"]
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(tmp_path / "corpus"), "--out", str(tmp_path / "out"), *options])
    shown, html = capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text()
    for name in ("GMM", "Graph-MFN", "P-AMFN"):
        assert f"{name} is not applicable" in shown
        assert f"{name} is not applicable" in html
    assert "<img" not in html


def test_a_small_study_is_cross_validated_as_crossval_does_it(tmp_path, caplog):
    corpus = generate_corpus(4, 16, {"audio": 4}, (2, 3))
    results = compare(corpus, tmp_path / "table", models=["amfn", "gmm"], **QUICK_AUDIO).results
    assert "1 test speaker is too few" in caplog.text
    assert (results["cross_validation_parts"], results["seeds"], results["parts"]["test"]["speakers"]) == (
        4,
        1,
        4,
    )
    scores = cross_validate(corpus, model="amfn", **QUICK_AUDIO).scores
    assert results["systems"]["amfn"]["interval"] == scores["interval"]
    assert results["systems"]["gmm"]["runs"][0]["scores"]["count"] == 64
    assert sorted(speaker["part"] for speaker in results["speakers"]) == [1, 2, 3, 4]


def test_one_test_speaker_headlines_no_gain(tmp_path):
    corpus = generate_corpus(4, 16, {"audio": 4}, (2, 3))
    comparison = compare(corpus, tmp_path, models=["amfn", "sagmn"], seeds=1, parts=1, **QUICK_AUDIO)
    write_report(comparison, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "Gain from the graph" not in html
    assert "gives no interval" in html


def test_five_test_speakers_keep_their_split(tmp_path):
    corpus = generate_corpus(25, 4, {"audio": 4}, (2, 3))
    results = compare(corpus, tmp_path, models=["lf-lstm"], seeds=1, **QUICK_AUDIO).results
    assert (results["cross_validation_parts"], results["parts"]["test"]["speakers"]) == (None, 5)


def test_a_killed_comparison_resumes_to_the_same_results(tmp_path):
    corpus = generate_corpus(10, 8, {"audio": 3}, (2, 3), out=tmp_path / "corpus")
    request = {"models": ["lf-lstm"], "seeds": 3, "parts": 1, "epochs": 4}
    code = f"import sys, speakergraph.emotion.comparison as c; c.compare(*sys.argv[1:], **{request})"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "corpus", tmp_path / "killed"]) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/runs/*-seed1/checkpoint*")):
            time.sleep(0.002)
        process.kill()
    assert not (tmp_path / "killed" / "results.json").exists()
    assert (tmp_path / "killed" / "outcomes" / "lf-lstm-seed0.json").exists()
    resumed, unbroken = (
        compare(corpus, tmp_path / name, **request).results for name in ("killed", "unbroken")
    )
    assert resumed["systems"]["lf-lstm"]["mean"]["ece"] == pytest.approx(
        unbroken["systems"]["lf-lstm"]["mean"]["ece"], abs=1e-5
    )


@pytest.mark.parametrize("name", COMPARATORS)
def test_comparators_hear_the_train_recordings_and_guess_on_silence(tmp_path, name):
    manifest = pd.read_csv(generate_recordings(tmp_path, takes=1)).drop(columns="text")
    manifest["path"] = f"{tmp_path}/" + manifest["path"]
    train, test = (np.flatnonzero(manifest["split"] == part) for part in ("train", "test"))
    manifest.loc[train[0], "emotion"] = "sad"
    soundfile.write(manifest["path"][test[0]], np.zeros(8000), 16000)
    corpus = load_corpus(manifest, audio_encoder="logmel")

    def frames(rows):
        return MFCC()([decode(corpus.clips()[row]) for row in rows])

    scores = (
        COMPARATORS[name](random_state=1)
        .fit(frames(train), corpus.y[train])
        .decision_function(frames(test[1:]))
    )
    assert list(comparator_decisions(name, corpus, 1)) == [
        corpus.emotions.index("sad"),
        *scores.argmax(axis=1),
    ]
    shutil.rmtree(tmp_path / "clips")
    assert "no longer where it was prepared" in lacks_frames(corpus)


@pytest.mark.parametrize("name", COMPARATORS)
def test_comparators_learn_multi_label_emotions_from_acoustic_steps(name):
    corpus = generate_corpus(40, 10, {"audio": 16}, multi_label=True)
    assert uar(corpus.y[corpus.table["split"] == "test"], comparator_decisions(name, corpus, 0)) > 0.55
