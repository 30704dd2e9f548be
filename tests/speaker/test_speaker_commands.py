import errno
import io
import json
import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

from speakergraph import InputError, SpeakerVerifier
from speakergraph.cli.app import main
from speakergraph.speaker.pairs import read_pairs
from tests.speaker.voices import RATE, voice

HOSTILE = ["=1+1", "[red]x[/red]", "\x1b[2Jboom", "../../up", "<script>$x$", "03", "3", "NA", "Zoë", "zoë"]


@pytest.fixture
def speaker(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_:
            main(["speaker", *map(str, arguments)])
        output = capsys.readouterr()
        assert exit_.value.code == status, output.err
        return output.err if status in (1, 2) else output.out

    return run


def test_the_commands_end_to_end(speaker, voices, tmp_path):
    folder, system = voices.parent, ("--system", tmp_path / "system")
    assert "12 held-out speakers" in speaker("train", voices, "--out", system[1], "--encoder", "none")
    assert "already exists" in speaker("train", voices, "--out", system[1], status=1)
    speaker("enroll", "ann", folder / "12_neutral_0.wav", folder / "12_neutral_1.wav", *system)
    assert speaker("enroll", *system) == "speaker,clips\nann,2\n"
    assert speaker("verify", "ann", folder / "12_neutral_2.wav", *system).startswith("accepted")
    assert speaker("verify", "ann", folder / "13_neutral_2.wav", *system, status=3).startswith("rejected")
    assert json.loads(speaker("identify", folder / "12_neutral_2.wav", *system, "--json"))["speaker"] == "ann"
    assert speaker("identify", folder / "14_anger_2.wav", *system, status=3).startswith("nobody known")
    missing = speaker("enroll", "bob", "no.wav", voices, folder / "13_anger_0.wav", *system, status=1)
    assert "no.wav does not exist" in missing
    assert "manifest.csv is not audio" in missing
    speaker("enroll", "--remove", "ann", *system)
    assert not list(system[1].glob("enrolments/*.safetensors"))


def test_a_list_of_pairs(speaker, system, voices, tmp_path):
    pairs, options = tmp_path / "pairs.txt", ("--system", system, "--root", voices.parent)
    soundfile.write(tmp_path / "no one.wav", np.zeros(RATE), RATE)
    lines = [f"{int(a == b)} {a}_neutral_0.wav {b}_neutral_1.wav" for a in (13, 12) for b in (12, 14, 13)]
    pairs.write_text("\n".join([*lines, "", f'0 "{tmp_path}/no one.wav" 12_anger_0.wav']))
    trials = pd.read_csv(io.StringIO(speaker("score", pairs, *options)), keep_default_na=False)
    assert list(trials) == ["enroll", "probe", "label", "score", "accepted", "note"]
    assert list(trials["accepted"]) == list(trials["label"])
    assert list(trials["note"]) == [""] * 6 + ["under 0.3 s of speech"]
    verifier = SpeakerVerifier.load(system)
    verifier.enroll("ann", voices.parent / "13_neutral_0.wav")
    assert trials["score"][1] == pytest.approx(
        verifier.verify("ann", voices.parent / "14_neutral_1.wav").score, abs=1e-3
    )
    assert "--root" in speaker("score", pairs, "--system", system, status=1)
    assert "Give a list of pairs" in speaker("score", pairs, "--probes", voices, status=2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.wav b.wav\r\n", [["a.wav", "b.wav"]]),
        ("a 1.wav\tb.wav\tnontarget\n", [["a 1.wav", "b.wav", 0]]),
        ("1 a.wav b.wav\n2 a.wav b.wav\n", "line 2: '2 a.wav b.wav' is not two paths"),
        ("1 a.wav\n", "line 1"),
        ("1 a.wav b.wav\n\na.wav c.wav\n", "line 3: there is no label"),
    ],
)
def test_forms_of_a_list_of_pairs(text, expected, tmp_path):
    (path := tmp_path / "pairs.txt").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_pairs(path)
    else:
        assert read_pairs(path).to_numpy().tolist() == expected


def test_embed(speaker, voices, tmp_path):
    soundfile.write(tmp_path / "silent.wav", np.zeros(RATE), RATE)
    clips = voices.parent / "0_anger_0.wav", tmp_path / "silent.wav"
    speaker("embed", *clips, "--out", tmp_path / "voices.npy")
    table = pd.read_csv(io.StringIO(speaker("embed", *clips)))
    np.testing.assert_allclose(table.filter(regex=r"v\d"), np.load(tmp_path / "voices.npy"), atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(np.load(tmp_path / "voices.npy"), axis=1), [1, 0], atol=1e-5)
    assert "already exists" in speaker("embed", *clips, "--out", tmp_path / "voices.npy", status=1)


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";").replace("0.05", "0,05"),
    "tabs": lambda text: text.replace(",", "\t"),
    "excel": lambda text: "\ufeff" + text.replace("\n", "\r\n,,\r\n"),
    "title": lambda text: "Trials of March\n\n" + text.replace("speaker,path", " Speaker , PATH "),
    "backslashes": lambda text: text.replace("clips/", "clips\\"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_trial_tables_as_people_save_them(form, speaker, system, tmp_path):
    (tmp_path / "clips").mkdir()
    for name, samples in {"a": voice(12), "b": voice(13), "c": voice(14), "silent": np.zeros(RATE)}.items():
        soundfile.write(tmp_path / f"clips/{name}.wav", samples, RATE)
    clean = (
        "speaker,path,start\n03,clips/a.wav,0.05\n3,clips/b.wav,0\nNA,clips/c.wav,0\n3,clips/silent.wav,0\n"
    )
    results = []
    for text in (clean, SAVED_AS[form](clean)):
        (tmp_path / "trials.csv").write_text(text, encoding="utf-8", newline="")
        tables = "--enroll", tmp_path / "trials.csv", "--probes", tmp_path / "trials.csv"
        output = speaker("score", "--system", system, *tables)
        results.append(pd.read_csv(io.StringIO(output), dtype=str, keep_default_na=False))
    pd.testing.assert_frame_equal(*(result.drop(columns=["path", "start"]) for result in results))
    assert results[0]["speaker"].unique().tolist() == ["03", "3", "NA"]
    silent = results[0][results[0]["path"] == "clips/silent.wav"]
    assert (
        silent[["score", "accepted", "note"]].to_numpy().tolist()
        == [["-1000.0", "0", "under 0.3 s of speech"]] * 3
    )


def test_faults_in_both_trial_tables_are_listed_at_once(speaker, system, tmp_path):
    (tmp_path / "a.csv").write_text("speaker,path\nann,gone.wav\n")
    (tmp_path / "b.csv").write_text("path\nlost.wav\n")
    message = speaker(
        "score", "--system", system, "--enroll", tmp_path / "a.csv", "--probes", tmp_path / "b.csv", status=1
    )
    assert "a.csv, row 2" in message
    assert "b.csv, row 2" in message


def test_hostile_names_stay_text(speaker, system, voices, tmp_path):
    paths = [str(voices.parent / f"{number}_neutral_0.wav") for number in range(len(HOSTILE))]
    table = tmp_path / "names.jsonl"
    pd.DataFrame({"speaker": HOSTILE, "path": paths}).to_json(table, orient="records", lines=True)
    shown = speaker("enroll", table, "--system", system) + speaker("identify", paths[2], "--system", system)
    assert "\x1b" not in shown
    assert "[red]x[/red]" in shown
    assert sorted(SpeakerVerifier.load(system).speakers()) == sorted(HOSTILE)
    assert len(list(system.glob("enrolments/*.safetensors"))) == len(HOSTILE)
    assert "\n'=1+1,1\n" in speaker("enroll", "--system", system)
    assert "\n'=1+1," in speaker("score", "--system", system, "--enroll", table, "--probes", table)


def test_compare_writes_the_papers_tables(speaker, voices, tmp_path):
    table = pd.read_csv(voices).iloc[-54:].replace({"anger": "<b>$rage$"})
    table.assign(path=[voices.parent / path for path in table["path"]]).to_csv(
        tmp_path / "corpus.csv", index=False
    )
    shown = speaker("compare", tmp_path / "corpus.csv", "--out", tmp_path / "out", "--encoder", "none")
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert "minDCF" in shown
    assert (results["speakers"], results["probes"], len(results["systems"])) == (3, 6, 10)
    assert set(results["systems"]["svm-eap (paper)"]["by_emotion"]["neutral"]) == {"neutral", "<b>$rage$"}
    assert results["systems"]["combined, no encoder"]["eer"] < 0.2
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;$rage$" in page
    assert "image/svg+xml" in page


def test_compare_tests_a_trained_system_on_a_bare_table(speaker, system, voices, tmp_path):
    table = pd.read_csv(voices).iloc[-18:]
    table.assign(path=[voices.parent / p for p in table["path"]])[["path", "speaker"]].to_csv(
        tmp_path / "new.csv"
    )
    speaker("compare", tmp_path / "new.csv", "--out", tmp_path / "out", "--system", system)
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert (results["trials"], results["probes"]) == ("all against all", 9)
    assert results["systems"]["combined (default)"]["eer"] < 0.2


def enrol_in_turn(system, first, barrier, fatal):
    """Enrol four clips one by one. If ``fatal``, die when the third is written but not yet in place."""
    verifier, replace = SpeakerVerifier.load(system), Path.replace
    barrier.wait()
    for take in range(first, first + 4):
        dies = fatal and take == first + 2
        Path.replace = (lambda *_: os.kill(os.getpid(), signal.SIGKILL)) if dies else replace
        verifier.enroll("ann", voice(12, take))


def test_concurrent_and_killed_enrolments_lose_nothing(system):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    workers = [
        context.Process(target=enrol_in_turn, args=(system, first, barrier, first > 0)) for first in (0, 4)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, -signal.SIGKILL]
    verifier = SpeakerVerifier.load(system)
    assert verifier.speakers() == {"ann": 6}
    assert verifier.enroll("ann", [voice(12, take) for take in range(4, 8)]) == {"ann": 8}
    assert not list(system.glob("enrolments/.partial*"))


def test_a_full_disk_leaves_the_enrolment_whole(speaker, system, voices, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    speaker("enroll", "ann", voices.parent / "12_neutral_0.wav", "--system", system)
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in speaker(
        "enroll", "ann", voices.parent / "12_neutral_1.wav", "--system", system, status=1
    )
    assert SpeakerVerifier.load(system).speakers() == {"ann": 1}
