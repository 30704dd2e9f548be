"""From a listing of development speakers to a fitted system."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import torch

from speakergraph.audio.degradation import RANDOM_CHANNEL
from speakergraph.audio.speech import have_speech
from speakergraph.corpus.splits import shared_speakers
from speakergraph.errors import InputError, some
from speakergraph.features.encoding import AudioEncoder
from speakergraph.speaker.calibration import ENOUGH_SPEAKERS, Trials
from speakergraph.speaker.development import Development, turns
from speakergraph.speaker.ensemble import Ensemble
from speakergraph.speaker.familiarity import SetUpFamiliarity
from speakergraph.speaker.front_end import TOO_LITTLE_SPEECH, Features, FrontEnd, decoded
from speakergraph.speaker.listing import Listing
from speakergraph.speaker.ready import CAMPPLUS_SCORERS, READY
from speakergraph.speaker.scorers import RECIPES, SupervectorSVM, Training, views_of
from speakergraph.speaker.settings import METHODS, Preset
from speakergraph.speaker.system import System, front_end_for
from speakergraph.voice.campplus_encoder import CAMPlusPlusEncoder
from speakergraph.voice.encoders import PooledStates
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder
from speakergraph.voice.network_training import NetworkTraining

logger = logging.getLogger(__name__)

FOLDS = 4
# Impostor pairs grow as the square of a fold, so few speakers get few, larger folds.
FEWEST_IN_FOLD, WANTED_IN_FOLD = 3, 8
FEWEST_SPEAKERS = 2 * FEWEST_IN_FOLD
FEWEST_FOR_T_NORM = ENOUGH_SPEAKERS
COHORT_CLIPS, MOST_COHORT_MODELS = 240, 200
# Together these bound the memory of training, whatever the corpus.
MOST_SPEAKERS, MOST_CLIPS, MOST_FRAMES = 600, 6000, 600


def scorers_of(method: str, encoder: AudioEncoder | None) -> list[str]:
    names = [name for name in METHODS[method] if name != "encoder"]
    if encoder is None or "encoder" not in METHODS[method]:
        return names
    if isinstance(encoder, CAMPlusPlusEncoder):
        return [*names, *CAMPPLUS_SCORERS]
    return [*names, "encoder-0", "encoder-1"] if isinstance(encoder, PooledStates) else [*names, "encoder-0"]


def development_rows(listing: Listing) -> Listing:
    """The rows to train on: all but the test speakers'."""
    if leak := shared_speakers(listing.rows):
        raise InputError(f"{listing.source}: {leak}. Put all of a speaker's rows in one part.")
    speakers = listing.rows["speaker"]
    listing = listing.where(~speakers.isin(speakers[listing.rows["split"] == "test"]))
    _check_speakers(listing.rows["speaker"].to_numpy(), listing.source)
    return listing


def _check_speakers(speakers: np.ndarray, source: str) -> np.ndarray:
    """Return the speakers who have a clip to enrol on and another to be tried on."""
    names, counts = np.unique(speakers, return_counts=True)
    if (counts > 1).sum() < FEWEST_SPEAKERS:
        raise InputError(
            f"{source} has {(counts > 1).sum()} speakers with two or more clips of speech to train on. "
            f"A threshold needs at least {FEWEST_SPEAKERS}, and {ENOUGH_SPEAKERS} or more to be trusted. Add "
            "speakers, who need not be those that you will enrol, or use the ready verifier."
        )
    return names[counts > 1]


def load_development(listing: Listing, front_end: FrontEnd, degraded_copies: bool) -> Development:
    # Hashes shuffle the rows in a way that does not depend on their order.
    rows = listing.rows.iloc[
        np.argsort([zlib.crc32(name.encode()) for name in listing.rows["id"]], kind="stable")
    ]
    rows = rows[rows["speaker"].isin(rows["speaker"].unique()[:MOST_SPEAKERS])]
    rows = rows.iloc[np.argsort(turns(rows["speaker"].to_numpy(str)), kind="stable")[:MOST_CLIPS]]
    if len(rows) < len(listing.rows):
        logger.info(
            "Training on %d of the %d clips, spread evenly over speakers.", len(rows), len(listing.rows)
        )

    def heard(by: FrontEnd) -> np.ndarray:
        return np.array([_shortened(clip) for clip in by.hear_corpus(list(rows["clip"]))], object)

    features, degraded = heard(front_end), np.full(len(rows), None)
    if degraded_copies:
        degraded = heard(replace(front_end, set_up=False, channel=RANDOM_CHANNEL))
    is_heard = features.astype(bool)
    if not is_heard.all():
        silent = rows["id"][~is_heard]
        logger.warning("Left out %d clips with %s: %s.", len(silent), TOO_LITTLE_SPEECH, some(silent))
    speakers, emotions, roles = (rows[name].to_numpy(str) for name in ("speaker", "emotion", "role"))
    is_kept = is_heard & np.isin(speakers, _check_speakers(speakers[is_heard], listing.source))
    return Development(speakers, emotions, roles, features, degraded)[is_kept]


def _shortened(clip: Features | None) -> Features | None:
    return clip and {view: array[:MOST_FRAMES].copy() for view, array in clip.items()}


def fit_ensemble(
    names: list[str], preset: Preset, development: Development, seed: int, device: str
) -> Ensemble:
    training, others = Training(development, preset, seed, device), development.halves()[1]
    scorers, cohort_models = {name: RECIPES[name].fit(training) for name in names}, {}
    for name, scorer in scorers.items():
        if preset.t_norm and scorer.needs_norm:
            pool = others if isinstance(scorer, SupervectorSVM) else development
            groups = pool.enrolment_rows()[:MOST_COHORT_MODELS]
            cohort_models[name] = torch.stack(
                [scorer.model(scorer.describe(pool.features[rows])) for rows in groups]
            )
    cohort, views = others.sample(COHORT_CLIPS), views_of(names, preset)
    clips = [{view: clip[view] for view in views} for clip in cohort.features]
    return Ensemble(scorers, cohort_models, clips, cohort.emotions.tolist())


def speaker_folds(speakers: np.ndarray, seed: int) -> list[np.ndarray]:
    names = np.random.default_rng(seed).permutation(np.unique(speakers))
    return np.array_split(names, int(np.clip(len(names) // WANTED_IN_FOLD, 2, FOLDS)))


def held_out_trials(
    names: list[str],
    preset: Preset,
    development: Development,
    folds: Sequence[np.ndarray],
    seed: int,
    device: str,
) -> Trials:
    """For each fold of speakers, fit on all the others, and try its speakers against one another."""
    scores, is_target, is_clean = [], [], []
    for number, fold in enumerate(folds, 1):
        logger.info("Holding out %d speakers (fold %d of %d).", len(fold), number, len(folds))
        is_held = np.isin(development.speakers, fold)
        ensemble, held = (
            fit_ensemble(names, preset, development[~is_held], seed, device),
            development[is_held],
        )
        groups, probes = held.trial_parts()
        clips, speakers = probes.with_copies()
        scores.append(ensemble.scores(ensemble.enrol(groups), clips)[0].reshape(len(names), -1))
        is_target.append((np.unique(held.speakers)[:, None] == speakers).ravel())
        is_clean.append(np.tile(np.arange(len(clips)) < len(probes), len(groups)))
    return Trials(names, np.hstack(scores), np.hstack(is_target), np.hstack(is_clean), sum(map(len, folds)))


def train_systems(
    listing: Listing,
    methods: Sequence[str],
    preset: Preset,
    encoder: AudioEncoder | None,
    false_accept_rate: float,
    seed: int = 0,
    device: str = "cpu",
    unheard: np.ndarray | None = None,
) -> list[System]:
    """Return a system for each of ``methods``. They share one ensemble, and differ in their calibration.

    Args:
        listing: From :func:`development_rows`.
        methods: Keys of ``METHODS``.
        preset: The settings.
        encoder: The speaker encoder, if any.
        false_accept_rate: What the thresholds are set for.
        seed: Fixes the folds and the UBMs' starts.
        device: Where EM runs.
        unheard: If the encoder was trained on some of these speakers, the others. Only they are held out.
    """
    names = list(dict.fromkeys(name for method in methods for name in scorers_of(method, encoder)))
    front_end = front_end_for(views_of(names, preset), preset, encoder, set_up=True)
    # With CAM++ to fall back on, the trained scorers need only know their own set-up.
    preset = replace(preset, degraded_copies=preset.degraded_copies and READY not in names)
    development = load_development(listing, front_end, preset.degraded_copies)
    speakers = np.unique(development.speakers)
    preset = replace(preset, t_norm=preset.t_norm and len(speakers) >= FEWEST_FOR_T_NORM)
    folds = speaker_folds(speakers, seed) if unheard is None else [np.intersect1d(unheard, speakers)]
    trials = held_out_trials(names, preset, development, folds, seed, device)
    logger.info("Fitting on all %d speakers.", len(speakers))
    ensemble = fit_ensemble(names, preset, development, seed, device)
    familiarity = SetUpFamiliarity.fit(development.features, development.speakers)
    calibrations = (trials.calibrate(scorers_of(method, encoder), false_accept_rate) for method in methods)
    front_end = replace(front_end, other_voices=True)
    return [System(preset, front_end, ensemble, calibration, familiarity) for calibration in calibrations]


def train_voice_encoder(listing: Listing, settings: NetworkTraining, seed: int, device: str) -> VoiceEncoder:
    """Train GhostVLAD on the rows' clips that hold speech."""
    batches = list(decoded(listing.clips))
    is_kept = [flag for batch in batches for flag in have_speech(batch)]
    speech, rows = (
        list(compress((clip for batch in batches for clip in batch), is_kept)),
        listing.rows[is_kept],
    )
    emotions = rows["emotion"].to_numpy(str) if rows["emotion"].nunique() > 1 else None
    return VoiceEncoder.train(speech, rows["speaker"].to_numpy(str), emotions, settings, seed, device)


def unheard_speakers(listing: Listing, seed: int) -> np.ndarray:
    """The speakers to keep from a network, so that a threshold can be fitted: the valid ones, or a fold."""
    speakers = listing.rows["speaker"].to_numpy(str)
    valid = np.unique(speakers[listing.rows["split"] == "valid"])
    is_enough = FEWEST_IN_FOLD <= len(valid) <= len(set(speakers)) - FEWEST_IN_FOLD
    return valid if is_enough else speaker_folds(_check_speakers(speakers, listing.source), seed)[0]
