"""From a listing of development speakers to a fitted panel and its calibrations."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from speakergraph.audio.degradation import RANDOM_CHANNEL
from speakergraph.audio.speech import has_speech
from speakergraph.corpus.splits import shared_speakers
from speakergraph.errors import InputError, some
from speakergraph.features.encoding import AudioEncoder
from speakergraph.speaker.calibration import FEWEST_IN_FOLD, Trials, held_out_trials, speaker_folds
from speakergraph.speaker.development import Development, turns
from speakergraph.speaker.front_end import TOO_LITTLE_SPEECH, Features, FrontEnd, decoded
from speakergraph.speaker.panel import Panel
from speakergraph.speaker.scorers import make_scorer
from speakergraph.speaker.settings import EMBEDDING, METHODS, Preset
from speakergraph.voice.ghostvlad_encoder import VoiceEncoder
from speakergraph.voice.network_training import NetworkTraining

logger = logging.getLogger(__name__)

FEWEST_SPEAKERS = 2 * FEWEST_IN_FOLD
FEWEST_FOR_T_NORM = 30
# Together these bound the memory of training, whatever the corpus.
MOST_SPEAKERS, MOST_CLIPS, MOST_FRAMES = 600, 6000, 600


@dataclass(frozen=True)
class Trained:
    """A panel fitted on all development speakers, and trials from panels that each left some out."""

    preset: Preset
    front_end: FrontEnd
    panel: Panel
    trials: Trials

    def scorers_of(self, method: str) -> list[str]:
        return [name for name in self.trials.names if _kind(name) in METHODS[method]]


def _kind(scorer: str) -> str:
    return "encoder" if scorer.startswith("encoder") else scorer


def front_end_for(scorers: Sequence[str], preset: Preset, encoder: AudioEncoder | None) -> FrontEnd:
    views = sorted({make_scorer(name, preset).view for name in scorers})
    mfcc = {view: preset.mfcc(view) for view in views if view != EMBEDDING}
    return FrontEnd(mfcc, encoder if EMBEDDING in views else None)


def development_rows(listing: pd.DataFrame) -> pd.DataFrame:
    """The rows to train on: all but the splits ``test`` and ``none``."""
    if leak := shared_speakers(listing):
        raise InputError(f"{listing.attrs['source']}: {leak}. Put all of a speaker's rows in one part.")
    tested = listing["speaker"][listing["split"] == "test"]
    rows = listing[(listing["split"] != "none") & ~listing["speaker"].isin(tested)]
    _check_speakers(rows["speaker"].to_numpy(), listing.attrs["source"])
    return rows


def _check_speakers(speakers: np.ndarray, source: str) -> np.ndarray:
    """Return the speakers who have a clip to enrol on and another to be tried on."""
    names, counts = np.unique(speakers, return_counts=True)
    if (counts > 1).sum() < FEWEST_SPEAKERS:
        raise InputError(
            f"{source} has {(counts > 1).sum()} speakers with two or more clips of speech to train on. "
            f"A threshold needs at least {FEWEST_SPEAKERS}, and 30 or more to be trusted. Add speakers, "
            "who need not be those that you will enrol."
        )
    return names[counts > 1]


def load_development(rows: pd.DataFrame, front_end: FrontEnd, degraded_copies: bool) -> Development:
    # Hashes shuffle the rows in a way that does not depend on their order.
    rows = rows.iloc[np.argsort([zlib.crc32(name.encode()) for name in rows["id"]], kind="stable")]
    total, source = len(rows), rows.attrs["source"]
    rows = rows[rows["speaker"].isin(rows["speaker"].unique()[:MOST_SPEAKERS])]
    rows = rows.iloc[np.argsort(turns(rows["speaker"].to_numpy(str)), kind="stable")[:MOST_CLIPS]]
    if len(rows) < total:
        logger.info("Training on %d of the %d clips, spread evenly over speakers.", len(rows), total)

    def heard(ear: FrontEnd) -> np.ndarray:
        return np.array([_shortened(clip) for clip in ear.hear_corpus(list(rows["clip"]))], object)

    features = heard(front_end)
    degraded = (
        heard(replace(front_end, channel=RANDOM_CHANNEL)) if degraded_copies else np.full(len(rows), None)
    )
    is_heard = features.astype(bool)
    if not is_heard.all():
        silent = rows["id"][~is_heard]
        logger.warning("Left out %d clips with %s: %s.", len(silent), TOO_LITTLE_SPEECH, some(silent))
    speakers, emotions, roles = (rows[name].to_numpy(str) for name in ("speaker", "emotion", "role"))
    development = Development(speakers, emotions, roles, features, degraded)
    return development[
        is_heard & np.isin(development.speakers, _check_speakers(development.speakers[is_heard], source))
    ]


def _shortened(clip: Features | None) -> Features | None:
    return clip and {view: array[:MOST_FRAMES].copy() for view, array in clip.items()}


def train_panel(
    rows: pd.DataFrame,
    methods: Sequence[str],
    preset: Preset,
    encoder: AudioEncoder | None,
    seed: int = 0,
    device: str = "cpu",
    unheard: np.ndarray | None = None,
) -> Trained:
    """Fit the scorers of all ``methods``.

    Args:
        rows: From :func:`development_rows`.
        methods: Keys of ``METHODS``.
        preset: The settings.
        encoder: The speaker encoder, if any.
        seed: Fixes the folds and the UBMs' starts.
        device: Where EM runs.
        unheard: If the encoder was trained on some of these speakers, the others. Only they are held out.
    """
    names = list(dict.fromkeys(name for method in methods for name in METHODS[method]))
    front_end = front_end_for(names, preset, encoder)
    development = load_development(rows, front_end, preset.degraded_copies)
    embeddings = development.features[0].get(EMBEDDING, ())
    names = [name for name in names if name != "encoder"] + [
        f"encoder-{row}" for row in range(len(embeddings))
    ]
    speakers = np.unique(development.speakers)
    preset = replace(preset, t_norm=preset.t_norm and len(speakers) >= FEWEST_FOR_T_NORM)
    folds = speaker_folds(speakers, seed) if unheard is None else [np.intersect1d(unheard, speakers)]
    trials = held_out_trials(names, preset, development, folds, seed, device)
    logger.info("Fitting on all %d speakers.", len(speakers))
    return Trained(preset, front_end, Panel.fit(names, preset, development, seed, device), trials)


def train_voice_encoder(
    rows: pd.DataFrame, settings: NetworkTraining, seed: int, device: str
) -> VoiceEncoder:
    """Train GhostVLAD on the rows' clips that hold speech."""
    clips = list(decoded(list(rows["clip"])))
    kept = np.array([has_speech(clip) for clip in clips])
    emotions = rows["emotion"].to_numpy(str)[kept] if rows["emotion"].nunique() > 1 else None
    speech = [clips[row] for row in np.flatnonzero(kept)]
    return VoiceEncoder.train(speech, rows["speaker"].to_numpy(str)[kept], emotions, settings, seed, device)


def unheard_speakers(rows: pd.DataFrame, seed: int) -> np.ndarray:
    """The speakers to keep from a network, so that a threshold can be fitted: the valid ones, or a fold."""
    valid = np.unique(rows["speaker"][rows["split"] == "valid"].to_numpy(str))
    is_enough = FEWEST_IN_FOLD <= len(valid) <= rows["speaker"].nunique() - FEWEST_IN_FOLD
    return valid if is_enough else speaker_folds(_check_speakers(rows["speaker"].to_numpy(str), ""), seed)[0]
