"""No stranger gets in through a set-up that a system was not trained on."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from speakergraph import InputError, SpeakerVerifier
from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import decode
from speakergraph.audio.degradation import through_channel
from speakergraph.speaker.calibration import READY_CALIBRATION, Calibration, Trials
from speakergraph.speaker.familiarity import Gaussian, trust
from speakergraph.speaker.format_1 import GhostVLADFamiliarity
from speakergraph.speaker.front_end import FrontEnd
from speakergraph.speaker.scoring import UNFAMILIAR
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder


def rows(folder, query, count):
    table = pd.read_csv(folder / "manifest.csv", dtype=str).query(query).groupby("speaker").head(count)
    return table.assign(path=[str(folder / path) for path in table["path"]])


@pytest.fixture(scope="module")
def tables(shared_data):
    """Rows to train on, others from the same studio, and others from another."""
    crema, calm = shared_data / "crema-d", "emotion == 'neutral'"
    return (
        rows(crema, f"split == 'train' and {calm}", 8).iloc[:160].drop(columns="role"),
        rows(crema, f"split == 'valid' and {calm}", 4),
        rows(shared_data / "emodb", calm, 2),
    )


@pytest.fixture(scope="module")
def trained(tables):
    return SpeakerVerifier("gmm-ubm").fit(tables[0])


@pytest.fixture(params=[1, 2], ids="format {}".format)
def verifier(request, trained, tmp_path):
    """Format 1 is format 2 without what it has learnt of the set-up."""
    system = trained.system_ if request.param == 2 else replace(trained.system_, familiarity=None)
    system.write(tmp_path, {"method": "gmm-ubm", "preset": "default"})
    return SpeakerVerifier.load(tmp_path)


def rates(trials):
    """False and true accepts."""
    return tuple(trials.groupby(trials["speaker"] == trials["probe_speaker"])["accepted"].mean())


def test_one_foreign_clip_lets_nobody_in_and_home_still_works(verifier, tables):
    _, home, foreign = tables
    trials = verifier.score(foreign.iloc[::2], foreign.iloc[1::2])
    assert (trials["score"] > verifier.calibration_.threshold).mean() > 0.2
    assert rates(trials)[0] < 0.02
    assert (trials["note"] == UNFAMILIAR).mean() > 0.9
    with pytest.raises(InputError, match="new to this system"):
        verifier.enroll("ann", foreign["path"].iloc[0])
    false, true = rates(verifier.score(home.drop(home.index[::4]), home.iloc[::4]))
    assert false < 0.04
    assert true > 0.35


def test_an_unfamiliar_probe_is_rejected_with_its_reason(verifier, tables):
    paths = list(tables[1]["path"][:4])
    verifier.enroll("ann", paths)
    assert verifier.verify("ann", paths[0])
    narrow = through_channel(decode(Clip(paths[0])), "8 kHz")
    for decision in (verifier.verify("ann", narrow), verifier.identify(narrow)):
        assert (decision.accepted, decision.note) == (False, UNFAMILIAR)


def test_with_campplus_a_foreign_trial_gets_the_ready_verifiers_answer(tables, campplus, tmp_path):
    train, home, foreign = tables
    verifiers = SpeakerVerifier().fit(train.iloc[:64]), SpeakerVerifier.load(store=tmp_path)
    for table, is_foreign in ((foreign, True), (home.iloc[:12], False)):
        own, ready = (
            each.score(table.iloc[::2], table.iloc[1::2])["score"] - each.calibration_.threshold
            for each in verifiers
        )
        assert (np.isclose(own, ready, atol=1e-3).mean() > 0.8) == is_foreign


def test_ghostvlad_tells_a_voice_from_its_own_copies_only_at_home(tables):
    front_end, judge = FrontEnd({}, VoiceEncoder.shipped(), other_voices=True), GhostVLADFamiliarity()
    home, foreign = (
        judge.novelty(front_end.hear(list(map(Clip, t["path"][:10])))).mean() for t in tables[1:]
    )
    assert 2 * home < judge.limits[0] < 2 * foreign


def test_the_distance_is_mahalanobis_with_a_ridge():
    x, probes = np.random.default_rng(0).normal(size=(2, 20, 30)).cumsum(2)
    gaussian = Gaussian.fit(x, ridge=0.5)
    z, points = ((each - gaussian.centre) / gaussian.scale for each in (x, probes))
    expected = 0.5 * np.einsum("ni,ij,nj->n", points, np.linalg.inv(z.T @ z / 20 + 0.5 * np.eye(30)), points)
    np.testing.assert_allclose(np.exp(gaussian.log_distances(probes)), expected)


def test_trust_falls_with_either_side_and_an_old_enrolment_leaves_it_to_the_probe():
    expected = [[1, 1, 0], [0.5, 0, 0], [1, 0.5, 0]]
    np.testing.assert_allclose(
        trust(np.array([1, 2, 1.5]), [0, 1.5, np.nan], np.array([0, 1, 2.5])), expected
    )


def test_trained_scorers_count_as_far_as_they_are_trusted():
    calibration = Calibration({"trained": 0.5, "campplus": 0.5}, READY_CALIBRATION.threshold, 0.3, 0.01)
    fused = calibration.fuse(["trained", "campplus"], np.array([[9.0] * 3, [1.0] * 3]), np.array([1, 0.5, 0]))
    np.testing.assert_allclose(fused, [5, 3, 1])


def test_few_speakers_leave_most_of_the_weight_with_the_ready_verifier():
    is_target = np.arange(400) < 40
    scores = np.random.default_rng(0).normal(size=(2, 400)) + np.outer([6, 1], is_target)
    names = ["trained", "campplus"]
    few, many = (
        Trials(names, scores, is_target, is_target | True, n).calibrate(names, 0.01) for n in (6, 60)
    )
    assert few.weights["trained"] == pytest.approx(many.weights["trained"] / 5)
