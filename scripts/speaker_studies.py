"""Studies behind docs/verification-results.md, on a manifest's test speakers.

python scripts/speaker_studies.py edges crema-d/manifest.csv
python scripts/speaker_studies.py eap crema-d/manifest.csv
python scripts/speaker_studies.py channels crema-d/manifest.csv SYSTEM
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from sklearn.metrics import adjusted_rand_score
from torch import Tensor
from torch.nn import functional

from speakergraph.audio.degradation import TEST_CHANNELS
from speakergraph.features.encoding import encode_clips
from speakergraph.graph.knn import nearest_neighbours
from speakergraph.metrics.verification import det_curve, equal_error_rate
from speakergraph.speaker.listing import read_listing
from speakergraph.speaker.mixture import fit_on_clips
from speakergraph.speaker.norms import e_norm, impostor_moments
from speakergraph.speaker.scorers import SUPERVECTOR_RELEVANCE, SVM_COHORT_CLIPS
from speakergraph.speaker.scoring import UNFAMILIAR
from speakergraph.speaker.settings import PRESETS
from speakergraph.speaker.svm import cohort_svm
from speakergraph.speaker.training import development_rows, front_end_for, load_development
from speakergraph.speaker.verifier import SpeakerVerifier
from speakergraph.voice.clustering import find_speakers
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder
from speakergraph.voice.subspace import emotion_residuals, group_means, principal_directions, project_out

app = typer.Typer()


@app.command()
def edges(manifest: Path, k: int = 16) -> None:
    """What a clip's nearest voices share with it, with and without EAP, and its pseudo-speakers."""
    rows = read_listing(manifest).query("split in ('test', '')")
    shipped = VoiceEncoder.shipped()
    heard = list(encode_clips(list(rows["clip"]), [VoiceEncoder(shipped.network, shipped.centre)]))
    plain = torch.from_numpy(np.stack([clip[0] for clip in heard if clip]))
    labels = {
        name: pd.factorize(rows[name][[bool(clip) for clip in heard]])[0] for name in ("speaker", "emotion")
    }
    projected = functional.normalize(project_out(plain, shipped.directions))
    for name, vectors in (("without EAP", plain), ("with EAP", projected)):
        _, nearest = nearest_neighbours(vectors, k)
        shares = [f"same {kind} {(ids[nearest] == ids[:, None]).mean():.1%}" for kind, ids in labels.items()]
        print(name, *shares, sep=", ")
    groups = find_speakers(projected.numpy(), is_campplus=False)
    counts = pd.crosstab(groups, labels["speaker"]).to_numpy()
    print(
        f"{counts.shape[1]} speakers, {len(counts)} pseudo-speakers "
        f"({(counts.sum(1) >= 10).sum()} of 10 or more clips), "
        f"adjusted Rand index {adjusted_rand_score(labels['speaker'], groups):.2f}; clips in their "
        f"speaker's main group {counts.max(0).sum() / len(groups):.1%}, of their group's main speaker "
        f"{counts.max(1).sum() / len(groups):.1%}"
    )


@app.command()
def eap(manifest: Path, preset: str = "paper") -> None:
    """Why EAP does little for the SVM: what it removes, and what each scorer gains, by probe length."""
    settings, listing = PRESETS[preset], read_listing(manifest)
    front_end, test = front_end_for(["svm"], settings, None), listing.query("split == 'test'")
    development, enrolled, probes = (
        load_development(rows, front_end, degraded_copies=False)
        for rows in (
            development_rows(listing),
            test.query("role == 'enrol' and emotion == 'neutral'"),
            test.query("role == 'probe' and emotion != 'neutral'"),
        )
    )
    ubm = fit_on_clips([clip[settings.frames] for clip in development.features], settings.components)

    def supervectors(clips: np.ndarray, groups: np.ndarray | None = None) -> Tensor:
        """One for each clip, or for each group of clips joined end to end."""
        parts = clips[:, None] if groups is None else [clips[groups == group] for group in np.unique(groups)]
        statistics = (sum(ubm.statistics(clip[settings.frames]) for clip in part) for part in parts)
        return torch.stack([ubm.supervectors(counts, SUPERVECTOR_RELEVANCE) for counts in statistics])

    def directions_of(speakers: np.ndarray) -> Tensor:
        owns = (development[development.speakers == name] for name in np.unique(speakers))
        shifts = [emotion_residuals(supervectors(own.features), own.speakers, own.emotions) for own in owns]
        return principal_directions(torch.cat(shifts), settings.eap_rank)[0]

    impostors, others = development.halves()
    cohort, norm = (supervectors(half.sample(SVM_COHORT_CLIPS).features) for half in (impostors, others))
    directions = directions_of(development.speakers)
    targets, single = supervectors(enrolled.features), supervectors(probes.features)
    cells = np.char.add(np.char.add(probes.speakers, " "), probes.emotions)
    joined, first = supervectors(probes.features, cells), np.unique(cells, return_index=True)[1]

    def share(vectors: Tensor) -> str:
        return f"{float((vectors @ directions.T).square().sum() / vectors.square().sum()):.1%}"

    means, _ = group_means(single, probes.speakers)
    print(
        "EAP's share of the variance within a speaker:",
        share(emotion_residuals(single, probes.speakers, None)),
    )
    print("EAP's share of the variance between speakers:", share(means - means.mean(0)))
    names = np.unique(enrolled.speakers)
    choices = {
        "no EAP": directions[:0],
        "EAP": directions,
        "EAP from outside the cohort": directions_of(others.speakers),
    }
    for label, removed in choices.items():
        background = project_out(cohort, removed)
        gram = background @ background.T
        clips = [project_out(targets[enrolled.speakers == name], removed) for name in names]
        for scorer, weights in (
            ("mean supervector", torch.stack([own.mean(0) - background.mean(0) for own in clips])),
            ("SVM", torch.stack([cohort_svm(own, background, gram)[:-1] for own in clips])),
        ):
            moments = impostor_moments(weights @ norm.T, torch.zeros(len(norm)), 0)
            rates = []
            for vectors, speakers in ((single, probes.speakers), (joined, probes.speakers[first])):
                scores = e_norm(weights @ vectors.T, moments, torch.full((len(vectors),), -1))
                rates.append(equal_error_rate(det_curve(scores.numpy(), names[:, None] == speakers)))
            print(
                f"{scorer}, {label}: EER {rates[0]:.1%} on one clip, {rates[1]:.1%} on clips joined; "
                f"{share(weights)} of the model lies along EAP's directions"
            )


@app.command()
def channels(manifest: Path, system: Path) -> None:
    """Errors when everyone enrols and is probed through one channel that the system was not trained on."""
    test, verifier = read_listing(manifest).query("split == 'test'"), SpeakerVerifier.load(system)
    table = test[["speaker"]].assign(path=[clip.path for clip in test["clip"]])
    enrolled = table[(test["role"] == "enrol") & (test["emotion"] == "neutral")]
    probes = table[(test["role"] == "probe") & (test["emotion"] != "neutral")]
    for channel in (None, *TEST_CHANNELS):
        verifier.front_end_ = replace(verifier.front_end_, channel=channel)
        trials = verifier.score(enrolled, probes)
        impostors = trials[trials["speaker"] != trials["probe_speaker"]]
        print(
            f"{channel}: {trials['speaker'][trials['note'] == UNFAMILIAR].nunique()} enrolments refused, "
            f"false accepts {impostors['accepted'].mean():.2%}, "
            f"without the check {(impostors['score'] > verifier.calibration_.threshold).mean():.2%}"
        )


if __name__ == "__main__":
    app()
