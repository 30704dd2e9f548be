"""Studies behind docs/verification-results.md. DATA holds a folder with a manifest for each corpus.

python scripts/speaker_studies.py set-ups DATA [SYSTEM...]
python scripts/speaker_studies.py ready DATA
python scripts/speaker_studies.py speakers DATA
python scripts/speaker_studies.py eap DATA/crema-d/manifest.csv
"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import torch
import typer
from sklearn.metrics import adjusted_rand_score
from torch import Tensor
from torch.nn import functional

from speakergraph import SpeakerVerifier
from speakergraph.audio.degradation import TEST_CHANNELS
from speakergraph.features.encoding import encode_clips
from speakergraph.graph.knn import nearest_neighbours
from speakergraph.metrics.verification import det_curve, equal_error_rate
from speakergraph.speaker import ready as constants
from speakergraph.speaker.calibration import READY_CALIBRATION
from speakergraph.speaker.gmm import fit_on_clips
from speakergraph.speaker.listing import Listing, read_listing
from speakergraph.speaker.norms import e_norm, impostor_moments
from speakergraph.speaker.scorers import SUPERVECTOR_RELEVANCE, SVM_COHORT_CLIPS
from speakergraph.speaker.scoring import heard_chunks
from speakergraph.speaker.settings import EMBEDDING, PRESETS
from speakergraph.speaker.svm import cohort_svm
from speakergraph.speaker.system import System, front_end_for
from speakergraph.speaker.training import development_rows, load_development
from speakergraph.voice.campplus_encoder import CAMPlusPlusEncoder
from speakergraph.voice.clustering import find_speakers
from speakergraph.voice.subspace import emotion_residuals, group_means, principal_directions, project_out

app = typer.Typer()
CORPORA = ("crema-d", "emodb", "emovo", "nemo", "banglaser")
MOST_DEGRADED_PROBES, SINGLE_ENROLMENTS = 200, 3


def protocol(folder: Path, tested: bool = True) -> tuple[Listing, Listing]:
    """A corpus's neutral enrolment clips and its emotional probes; of its test speakers, if it has any."""
    listing = read_listing(folder)
    rows = listing.rows
    is_used = ((rows["split"] == "test") == tested) | (rows["split"] == "")
    is_neutral = rows["emotion"] == "neutral"
    if rows["role"].any():
        enrols, probes = rows["role"] == "enrol", rows["role"] == "probe"
    elif folder.name == "emodb":
        enrols = pd.Series([clip.path.name[2] == "a" for clip in listing.clips], rows.index)
        probes = ~enrols
    else:
        cells = rows.groupby(["speaker", "emotion"])["id"]
        enrols, probes = cells.cumcount() < cells.transform("size") // 2, True
    return listing.where(is_used & is_neutral & enrols), listing.where(is_used & ~is_neutral & probes)


def sample(listing: Listing, most: int) -> Listing:
    return replace(listing, rows=listing.rows.sample(min(most, len(listing.rows)), random_state=0))


def heard(system: System, listing: Listing) -> tuple[np.ndarray, np.ndarray]:
    """The features of the clips that hold speech; and their speakers, followed by those of the rest."""
    clips = {place: clip for chunk in heard_chunks(system, listing.clips) for place, clip in chunk.items()}
    speakers = listing.rows["speaker"].to_numpy(str)
    return np.array(list(clips.values())), np.append(speakers[list(clips)], np.delete(speakers, list(clips)))


def trial_rows(name: str, system: System, enrolled: Listing, probes: Listing) -> list[dict]:
    """Error rates in %, with whole enrolments and with single clips. A refused clip counts as a rejection."""
    (clips, owners), (tried, speakers) = heard(system, enrolled), heard(system, probes)
    whole = [np.flatnonzero(owners[: len(clips)] == speaker) for speaker in np.unique(owners[: len(clips)])]
    groups = whole + [[row] for rows in whole for row in rows[:SINGLE_ENROLMENTS]]
    evidence = system.evidence(system.enrol([clips[rows] for rows in groups]), tried)
    can_enrol = np.array([system.can_enrol(clips[rows]) for rows in groups])[:, None]
    verdicts = {name: (*system.verdicts(evidence), system.calibration.threshold)}
    if system.calibration.can_fall_back:
        verdicts["ready"] = (
            *replace(system, calibration=READY_CALIBRATION).verdicts(evidence),
            constants.THRESHOLD,
        )
        vectors, others = (np.vstack([clip[EMBEDDING] for clip in side]) for side in (clips, tried))
        models = functional.normalize(torch.tensor(np.stack([vectors[rows].mean(0) for rows in groups])))
        verdicts["plain cosine"] = (models.numpy() @ others.T, True, 0.54)
    is_target, is_whole = (
        owners[[rows[0] for rows in groups], None] == speakers,
        np.arange(len(groups)) < len(whole),
    )
    results = []
    for label, (scores, is_trusted, threshold) in verdicts.items():
        unheard = ((0, 0), (0, len(speakers) - len(tried)))
        accepted = np.pad((scores > threshold) & is_trusted & can_enrol, unheard)
        scores = np.pad(scores, unheard, constant_values=np.nan)
        for enrolment, rows in (("whole", is_whole), ("one clip", ~is_whole)):
            rates = {
                "EER": equal_error_rate(det_curve(scores[rows], is_target[rows])),
                "false accepts": accepted[rows][~is_target[rows]].mean(),
                "true accepts": accepted[rows][is_target[rows]].mean(),
            }
            results.append(
                {"system": label, "enrolment": enrolment, **{k: 100 * v for k, v in rates.items()}}
            )
    return results


@app.command()
def set_ups(
    data: Path,
    systems: Annotated[list[Path] | None, typer.Argument()] = None,
    corpus: Annotated[list[str] | None, typer.Option()] = None,
) -> None:
    """Each system, or the ready verifier, in each corpus, with both sides through each channel."""
    results = []
    for folder in systems or [None]:
        system = SpeakerVerifier.load(folder).system_
        for name in corpus or CORPORA:
            enrolled, probes = protocol(data / name)
            for channel in (None, *TEST_CHANNELS):
                through = replace(system, front_end=replace(system.front_end, channel=channel))
                tried = sample(probes, MOST_DEGRADED_PROBES) if channel else probes
                rows = trial_rows(folder.name if folder else "ready", through, enrolled, tried)
                results += [{**row, "corpus": name, "channel": channel or "clean"} for row in rows]
    table = pd.DataFrame(results).pivot(index=["system", "corpus", "channel"], columns="enrolment").round(1)
    print(table.to_string())


@app.command()
def ready(data: Path) -> None:
    """Fit the cosine that one stranger in a hundred passes, on the corpora that may be learnt from."""
    system, scorer, points = SpeakerVerifier.load().system_, constants.ReadyCosine(), []
    for name in ("crema-d", "emodb", "banglaser"):
        enrolled, probes = protocol(data / name, tested=False)
        for channel in (None, "8 kHz"):
            through = replace(system, front_end=replace(system.front_end, channel=channel))
            sides = [heard(through, sample(side, 250)) for side in (enrolled, probes)]
            for counts in ((1, 1), (1, 6), (6, 1), (6, 6)):
                models, owners = [], []
                for (clips, speakers), count in zip(sides, counts, strict=True):
                    groups = [
                        rows
                        for speaker in np.unique(speakers[: len(clips)])
                        for own in [np.flatnonzero(speakers[: len(clips)] == speaker)]
                        for rows in np.array_split(own, -(-len(own) // count))
                    ]
                    models.append(
                        torch.stack([scorer.model(scorer.describe(clips[rows])) for rows in groups])
                    )
                    owners.append(speakers[[rows[0] for rows in groups]])
                cosines = (models[0][:, :-2] @ models[1][:, :-2].T).numpy()[owners[0][:, None] != owners[1]]
                reliable = np.prod([float(constants.reliability(side[:, -2]).mean()) for side in models])
                points.append((1, reliable, reliable * bool(channel), np.quantile(cosines, 0.99)))
    terms, measured = np.hsplit(np.array(points), [3])
    fitted = np.linalg.lstsq(terms, measured, rcond=None)[0]
    shipped = np.array([[constants.BASE], [constants.SLOPE], [constants.NARROW_SLOPE]])
    print("BASE, SLOPE and NARROW_SLOPE by least squares:", fitted.ravel().round(3))
    print(
        "The threshold above each set-up's 99th percentile:",
        np.sort((terms @ shipped - measured).ravel()).round(3),
    )


@app.command()
def speakers(data: Path, k: int = 16) -> None:
    """The speakers found with no ids, and how many of a clip's nearest voices are its speaker's."""
    for name in CORPORA:
        rows = read_listing(data / name).rows.query("split in ('test', '')")
        arrays = list(encode_clips(list(rows["clip"]), [CAMPlusPlusEncoder()]))
        vectors = np.stack([clip[0] for clip in arrays if clip])
        true = pd.factorize(rows["speaker"][[bool(clip) for clip in arrays]])[0]
        found, nearest = find_speakers(vectors), nearest_neighbours(torch.from_numpy(vectors), k)[1]
        print(
            f"{name}: {true.max() + 1} speakers, {found.max() + 1} found, "
            f"{(np.bincount(found) >= 10).sum()} with ten clips or more; "
            f"adjusted Rand index {adjusted_rand_score(true, found):.2f}; "
            f"{(true[nearest] == true[:, None]).mean():.0%} of neighbours are the same speaker"
        )


@app.command()
def eap(manifest: Path, preset: str = "paper") -> None:
    """Why EAP does little for the SVM: what it removes, and what each scorer gains, by probe length."""
    settings = PRESETS[preset]
    development, enrolled, probes = (
        load_development(listing, front_end_for([settings.frames], settings, None), degraded_copies=False)
        for listing in (development_rows(read_listing(manifest)), *protocol(manifest))
    )
    ubm = fit_on_clips([clip[settings.frames] for clip in development.features], settings.components)
    ubm.set_params(relevance=SUPERVECTOR_RELEVANCE)

    def supervectors(clips: np.ndarray, groups: np.ndarray | None = None) -> Tensor:
        """One for each clip, or for each group of clips joined end to end."""
        parts = clips[:, None] if groups is None else [clips[groups == group] for group in np.unique(groups)]
        return torch.from_numpy(
            ubm.supervectors([np.vstack([c[settings.frames] for c in part]) for part in parts])
        )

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


if __name__ == "__main__":
    app()
