import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from speakergraph import EAP, GMMUBM, InputError, SpeakerVerifier
from speakergraph.speaker import training
from speakergraph.storage import load_tensors, save_tensors
from speakergraph.voice.network_training import NetworkTraining
from tests.speaker.voices import RATE, voice

STORED = Path(__file__).with_name("stored")


def absolute(manifest):
    table = pd.read_csv(manifest)
    return table.assign(path=[str(manifest.parent / path) for path in table["path"]])


def trial_tables(manifest):
    test = absolute(manifest).query("split == 'test'")
    return test[test["emotion"] == "neutral"], test[test["emotion"] == "anger"]


def identified(trials):
    best = trials.loc[trials.groupby("path")["score"].idxmax()]
    return (best["speaker"] == best["probe_speaker"]).mean()


def spectrum(samples):
    return np.log(np.abs(np.fft.rfft(samples, 32_000))[1:].reshape(40, -1).mean(1))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "gmm-ubm"},
        {"method": "svm"},
        {"method": "fusion"},
        {"method": "encoder", "encoder": "shipped"},
        {"method": "encoder", "encoder": spectrum},
        {},
    ],
    ids=str,
)
def test_each_method_tells_unseen_speakers_apart_and_is_stored_exactly(options, voices, tmp_path):
    verifier = SpeakerVerifier(**options).fit(voices)
    trials = verifier.score(*trial_tables(voices))
    assert identified(trials) > 0.75
    verifier.save(tmp_path / "system")
    function = options.get("encoder") if callable(options.get("encoder")) else None
    loaded = SpeakerVerifier.load(tmp_path / "system", encoder=function)
    pd.testing.assert_frame_equal(loaded.score(*trial_tables(voices)), trials, atol=1e-3)
    if function:
        with pytest.raises(InputError, match="code is never stored"):
            SpeakerVerifier.load(tmp_path / "system")


def test_a_hub_x_vector_model(voices, tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(
        **{"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16},
        **{
            "conv_dim": [8] * 7,
            "tdnn_dim": [16] * 5,
            "xvector_output_dim": 12,
            "num_conv_pos_embeddings": 16,
        },
        initializer_range=0.5,
    )
    model = transformers.Wav2Vec2ForXVector(config).eval()
    model.save_pretrained(tmp_path / "model")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path / "model")
    from speakergraph.audio.speech import speech_only

    speech = torch.tensor(speech_only(voice(0)))[None]
    expected = model((speech - speech.mean()) / speech.std()).embeddings[0].detach()
    vectors = SpeakerVerifier.embed([voice(0), voice(1)[:7000]], tmp_path / "model")
    np.testing.assert_allclose(vectors[0], expected / expected.norm(), atol=1e-3)
    assert np.isfinite(vectors).all()

    table = absolute(voices).iloc[:36]
    SpeakerVerifier("encoder", encoder=tmp_path / "model").fit(table).save(tmp_path / "system")
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert len(SpeakerVerifier.load(tmp_path / "system", encoder=moved).score(*trial_tables(voices))) == 27


def test_no_threshold_comes_from_a_speaker_that_was_trained_on(voices, tmp_path, monkeypatch):
    fitted, networks = [], []
    fit, train = training.fit_ensemble, training.train_voice_encoder

    def recording_fit(names, preset, development, *rest):
        fitted.append(set(development.speakers))
        return fit(names, preset, development, *rest)

    def tiny_network(rows, _, *rest):
        networks.append(set(rows.rows["speaker"]))
        return train(rows, NetworkTraining(width=2, epochs=1, batch_size=10), *rest)

    monkeypatch.setattr(training, "fit_ensemble", recording_fit)
    monkeypatch.setattr(training, "train_voice_encoder", tiny_network)
    everyone = {f"s{number}" for number in range(12)}
    SpeakerVerifier("gmm-ubm").fit(voices)
    assert fitted[-1] == everyone
    assert sorted(name for fold in fitted[:-1] for name in everyone - fold) == sorted(everyone)

    fitted.clear()
    verifier = SpeakerVerifier("ghostvlad").fit(voices)
    assert networks == fitted[:1]
    assert verifier.calibration_.speakers == len(everyone - networks[0]) == 6
    verifier.save(tmp_path / "system")
    assert SpeakerVerifier.embed(voice(0), tmp_path / "system").shape == (1, 128)


def test_training_ignores_the_row_order_and_works_with_t_norm_and_no_emotions(voices, monkeypatch):
    monkeypatch.setattr(training, "FEWEST_FOR_T_NORM", 6)
    table = absolute(voices).drop(columns="emotion")
    one, other = (SpeakerVerifier("fusion").fit(rows) for rows in (table, table.iloc[::-1]))
    assert one.calibration_ == other.calibration_
    assert list(one.system_.ensemble.cohort_models) == ["gmm-ubm", "svm-eap"]
    assert identified(one.score(*trial_tables(voices))) > 0.85


def test_enrol_verify_identify_and_remove(system):
    verifier = SpeakerVerifier.load(system)
    verifier.enroll("ann", [voice(12, 0), voice(12, 1)])
    verifier.enroll("bob", voice(13, 0))
    assert verifier.enroll("bob", [voice(13, 0), voice(13, 1), voice(13, 1)]) == {"bob": 2}
    other = SpeakerVerifier.load(system)
    assert other.verify("ann", voice(12, 5))
    assert not other.verify("ann", voice(13, 5))
    assert other.identify(voice(13, 5)).speaker == "bob"
    assert other.identify(voice(14, 5)).speaker is None
    verifier.remove("bob")
    assert other.speakers() == {"ann": 2}
    with pytest.raises(InputError, match="'bob' is not enrolled"):
        other.verify("bob", voice(13, 5))


def test_adding_clips_equals_enrolling_them_at_once(system):
    verifier = SpeakerVerifier.load(system)
    verifier.enroll("at once", [voice(12, 0), voice(12, 1)])
    for take in (0, 1):
        verifier.enroll("in turn", voice(12, take))
    scores = [verifier.verify(name, voice(12, 4)).score for name in ("at once", "in turn")]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


@pytest.mark.parametrize(
    "samples",
    [np.zeros(RATE), np.random.default_rng(0).normal(0, 0.1, RATE), voice(12)[:3000], np.zeros(0)],
    ids=["silence", "noise", "short", "empty"],
)
def test_too_little_speech_is_nobody(samples, system):
    verifier = SpeakerVerifier.load(system)
    verifier.enroll("ann", [voice(12), samples])
    for decision in (verifier.verify("ann", samples), verifier.identify(samples)):
        assert (decision.accepted, decision.note) == (False, "under 0.3 s of speech")
    with pytest.raises(InputError, match="cannot be enrolled"):
        verifier.enroll("ghost", samples)
    assert verifier.speakers() == {"ann": 1}


def test_probe_labels_are_used_only_when_asked(system, voices):
    verifier, (enrol, probes) = SpeakerVerifier.load(system), trial_tables(voices)
    plain = verifier.score(enrol, probes)["score"]
    np.testing.assert_array_equal(verifier.score(enrol, probes[["path"]])["score"], plain)
    np.testing.assert_allclose(verifier.score(enrol, probes.iloc[:1])["score"], plain[::9], atol=1e-3)
    assert not np.allclose(verifier.score(enrol, probes, probes["emotion"])["score"], plain, atol=1e-2)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.iloc[:30], {}, "has 5 speakers"),
        (lambda table: table.drop(columns="speaker"), {}, "no speaker"),
        (lambda table: table.assign(split=["test", *table["split"][1:]]), {}, "both sides.*s0"),
        (lambda table: table, {"false_accept_rate": 1}, "0.01 for 1%"),
        (lambda table: table, {"method": "plda"}, "no method called 'plda'"),
        (lambda table: table, {"method": "svm", "encoder": "shipped"}, "takes no encoder"),
        (lambda table: table, {"encoder": lambda samples: np.full(3, np.nan)}, "finite vector"),
    ],
)
def test_bad_training_input_is_named(change, options, message, voices):
    with pytest.raises(InputError, match=message):
        SpeakerVerifier(**options).fit(change(absolute(voices)))


@pytest.mark.parametrize(
    "pattern", ["*.json", "*.safetensors", "enrolments/*.json", "enrolments/*.safetensors"]
)
def test_a_damaged_file_is_refused_by_name(pattern, system):
    SpeakerVerifier.load(system).enroll("ann", voice(12))
    [path] = system.glob(pattern)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        SpeakerVerifier.load(system).identify(voice(12))


def test_one_speakers_file_cannot_stand_in_for_another_and_can_be_removed(system):
    verifier = SpeakerVerifier.load(system)
    verifier.enroll("ann", voice(12))
    [ann] = system.glob("enrolments/*.safetensors")
    verifier.enroll("bob", voice(13))
    [bob] = set(system.glob("enrolments/*.safetensors")) - {ann}
    shutil.copy(ann, bob)
    with pytest.raises(InputError, match="damaged"):
        verifier.verify("bob", voice(12))
    verifier.remove("bob")
    assert verifier.speakers() == {"ann": 1}


@pytest.mark.parametrize("name", ["speaker-system.json", "enrolments/enrolments.json"])
def test_a_newer_format_is_refused(name, system):
    SpeakerVerifier.load(system).enroll("ann", voice(12))
    (system / name).write_text(json.dumps({**json.loads((system / name).read_text()), "version": 99}))
    with pytest.raises(InputError, match="newer speakergraph"):
        SpeakerVerifier.load(system)


def test_a_store_belongs_to_one_system_and_never_takes_over_a_folder(system, voices):
    with pytest.raises(InputError, match="another system"):
        SpeakerVerifier.load(system, store=STORED / "combined/enrolments")
    with pytest.raises(InputError, match="not a stored enrolments"):
        SpeakerVerifier.load(system, store=voices.parent)


@pytest.mark.parametrize("method", ["combined", "fusion"])
def test_the_first_stored_format_still_opens(method, tmp_path):
    """These tiny systems were trained on generated voices. Never remake them: add newer ones."""
    verifier = SpeakerVerifier.load(shutil.copytree(STORED / method, tmp_path / method))
    expected = json.loads((STORED / "scores.json").read_text())[method]
    assert [verifier.verify("ann", voice(n, 5)).score for n in (12, 13)] == pytest.approx(expected, abs=0.05)
    assert verifier.enroll("ann", [voice(12, 2)] * 2) == {"ann": 3}
    verifier.save(tmp_path / "again")
    assert SpeakerVerifier.load(tmp_path / "again").identify(voice(12, 5)) == verifier.identify(voice(12, 5))


def test_another_systems_arrays_are_refused(tmp_path):
    system = shutil.copytree(STORED / "combined", tmp_path / "system")
    arrays = load_tensors(path := system / "speaker-system.safetensors")
    for others in (
        arrays | {"supervector/means": -arrays["supervector/means"]},
        load_tensors(STORED / "fusion" / path.name),
    ):
        save_tensors(path, others)
        with pytest.raises(InputError, match="belongs to another system"):
            SpeakerVerifier.load(system)


def test_the_papers_systems_are_the_public_estimators(voices):
    system = SpeakerVerifier("fusion").fit(voices).system_
    ratio, svm = system.ensemble.scorers.values()
    assert (type(ratio.ubm), type(svm.supervectors.ubm), type(svm.eap)) == (GMMUBM, GMMUBM, EAP)
    enrolled, probe = system.front_end.features([voice(12, 0), voice(12, 1)])
    expected = ratio.ubm.likelihood_ratio(probe["mfcc"], ratio.ubm.adapt(enrolled["mfcc"]), top=5)
    score = ratio.scores(ratio.model(ratio.describe([enrolled]))[None], [probe])
    assert float(score) == pytest.approx(expected, abs=1e-4)


def test_a_system_that_would_reject_nearly_everyone_is_not_made(voices):
    table = absolute(voices).query("split == 'train'")
    with pytest.raises(InputError, match=r"would reject \d+% of true speakers"):
        SpeakerVerifier("gmm-ubm").fit(table.assign(speaker=[f"s{row % 8}" for row in range(len(table))]))


def test_a_strangers_clip_is_not_merged_into_a_name(system, caplog):
    verifier = SpeakerVerifier.load(system)
    verifier.enroll("ann", [voice(12, 0), voice(12, 1)])
    with pytest.raises(InputError, match="clip 2 does not sound like the earlier clips of 'ann'"):
        verifier.enroll("ann", [voice(12, 2), voice(13)])
    assert verifier.speakers() == {"ann": 2}
    assert not caplog.messages
    assert verifier.enroll("ann", voice(13), force=True) == {"ann": 3}
    verifier.enroll("two people", [voice(12), voice(14)])
    assert "do not match the other clips of 'two people'" in caplog.text
