import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from speakergraph.emotion.classical import GMMEmotionClassifier, SupervectorSVMClassifier
from speakergraph.speaker.calibration import Trials
from speakergraph.speaker.development import Development
from speakergraph.speaker.norms import e_norm, impostor_moments, t_norm
from speakergraph.speaker.svm import cohort_svm, fusion_weights
from speakergraph.voice.subspace import channel_directions, project_out


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def z_norm(scores, impostors):
    return (scores - impostors.mean(1, keepdim=True)) / impostors.std(1, correction=0, keepdim=True)


def test_e_norm_with_one_emotion_is_z_norm():
    scores, impostors = normal(3, 7), 2 + 3 * normal(3, 40, seed=1)
    moments = impostor_moments(impostors, torch.zeros(40, dtype=torch.long), 1)
    for code in (0, -1):
        torch.testing.assert_close(e_norm(scores, moments, torch.full((7,), code)), z_norm(scores, impostors))


def test_e_norm_uses_the_probes_emotion_unless_its_cohort_is_tiny():
    scores, impostors = normal(3, 3), normal(3, 42, seed=1)
    moments = impostor_moments(impostors, torch.tensor([0] * 20 + [1] * 20 + [2] * 2), 3)
    normed = e_norm(scores, moments, torch.tensor([1, 0, 2]))
    for probe, cohort in enumerate([impostors[:, 20:40], impostors[:, :20], impostors]):
        torch.testing.assert_close(normed[:, probe], z_norm(scores, cohort)[:, probe])


def test_t_norm_is_z_norm_over_models():
    scores, cohort = normal(3, 7), normal(30, 7, seed=1)
    torch.testing.assert_close(t_norm(scores, cohort), z_norm(scores.T, cohort.T).T)
    assert t_norm(scores, torch.ones(30, 7)).isfinite().all()


def test_the_folded_svm_agrees_with_sklearn():
    targets, cohort, probes = normal(4, 50) + 1, normal(60, 50, seed=1), normal(9, 50, seed=2)
    model = cohort_svm(targets, cohort, cohort @ cohort.T)
    both = torch.cat([targets, cohort])
    twin = SVC(kernel="linear", C=1 / float(both.square().sum(1).mean())).fit(both, np.arange(64) < 4)
    np.testing.assert_allclose(probes @ model[:-1] + model[-1], twin.decision_function(probes), atol=1e-3)


def test_fusion_trusts_the_better_subsystem_and_reads_none_backwards():
    is_target = np.arange(4000) < 400
    weights = fusion_weights(normal(4000, 3).numpy() + np.outer(is_target, [3, 1, -1]), is_target)
    np.testing.assert_allclose(weights, [0.75, 0.25, 0], atol=0.06)


def test_thresholds_hold_their_rate_for_one_speaker_and_for_many():
    rng = np.random.default_rng(0)
    is_target = np.arange(50_000) < 1000
    scores = rng.normal(size=(1, 50_000)) + 4 * is_target
    calibration = Trials(["a"], scores, is_target, np.ones(50_000, bool), 50).calibrate(["a"], 0.01)
    strangers = rng.normal(size=(20_000, 50))
    assert (strangers > calibration.threshold).mean() == pytest.approx(0.01, rel=0.15)
    assert 0.001 < (strangers.max(1) > calibration.threshold_among(50)).mean() < 0.015


@pytest.mark.parametrize("kind", [GMMEmotionClassifier, SupervectorSVMClassifier])
@pytest.mark.parametrize("multi_label", [False, True])
def test_emotion_classifiers_learn(kind, multi_label):
    rng = np.random.default_rng(0)
    shown = rng.random((160, 3)) < 0.4 if multi_label else np.eye(3)[rng.integers(3, size=160)] > 0
    clips = [rng.normal(size=(40, 4)) + np.r_[row, 0] for row in shown]
    y = np.c_[shown, np.zeros(160)] if multi_label else 2 * shown.argmax(1)
    classifier = kind(n_components=4).fit(clips[:120], y[:120])
    scores = classifier.decision_function(clips[120:])
    assert np.isfinite(scores).all()
    right = (
        (scores > 0)[:, :3] == shown[120:]
        if multi_label
        else classifier.classes_[scores.argmax(1)] == y[120:]
    )
    assert right.mean() > 0.9


def test_held_out_trials_follow_the_roles_only_if_every_speaker_has_both():
    def parts(roles):
        rows = np.arange(8)
        emotions = np.array(["sad", "neutral"] * 4)
        groups, probes = Development(
            np.array(list("aaaabbbb")), emotions, np.array(roles), rows, rows
        ).trial_parts()
        return [group.tolist() for group in groups], probes.features.tolist()

    assert parts(["probe", "probe", "enrol", "enrol"] * 2) == ([[3], [7]], [0, 1, 4, 5])
    assert parts(["probe", "enrol"] + ["probe"] * 6) == ([[1, 3], [5, 7]], [0, 2, 4, 6])


def test_channel_directions_remove_a_planted_channel_and_keep_the_voices():
    voices, planted = normal(200, 100), torch.linalg.qr(normal(100, 3, seed=1))[0].T
    directions = channel_directions(voices, voices + normal(200, 3, seed=2) @ planted)
    torch.testing.assert_close(project_out(planted, directions), torch.zeros(3, 100), atol=1e-4, rtol=0)
    assert project_out(voices, directions).norm() > 0.95 * voices.norm()


@pytest.mark.parametrize("shape", [(0, 100), (5, 100), (200, 8)])
def test_too_few_copies_or_columns_lose_no_direction(shape):
    assert channel_directions(normal(*shape), normal(*shape, seed=1)).shape == (0, shape[1])
