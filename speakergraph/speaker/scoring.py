"""Enrolling and scoring whole tables of clips."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.errors import InputError, some
from speakergraph.speaker.ensemble import PROBES_AT_ONCE, Enrolment
from speakergraph.speaker.front_end import TOO_LITTLE_SPEECH, Features
from speakergraph.speaker.listing import Listing
from speakergraph.speaker.system import Evidence, System

logger = logging.getLogger(__name__)

# The score of a clip with too little speech. It is finite, so that any tool can rank it last.
REFUSED = -1000.0
UNFAMILIAR = "recorded unlike the training clips, so this system cannot tell voices apart"
UNFAMILIAR_REMEDY = "Use the ready verifier, or train a system with CAM++ or on recordings like these."


def usable_clips(
    speaker: object, clips: Sequence[Clip], heard: Sequence[Features | None]
) -> dict[int, Features]:
    """The features of a speaker's clips that hold speech, by their places. The others are named."""
    silent = [str(clip) for clip, features in zip(clips, heard, strict=True) if features is None]
    if len(silent) == len(clips):
        cause = f"there is {TOO_LITTLE_SPEECH} in {', '.join(silent[:3])}" if silent else "no clip was given"
        raise InputError(f"{speaker!r} cannot be enrolled: {cause}. Give a recording of their speech.")
    for name in silent:
        logger.warning("Left out of the enrolment, with %s: %s", TOO_LITTLE_SPEECH, name)
    return {place: features for place, features in enumerate(heard) if features is not None}


def heard_chunks(system: System, clips: Sequence[Clip]) -> Iterator[dict[int, Features]]:
    """The features of the clips that hold speech, by their places, a few hundred at a time."""
    heard = system.front_end.hear_corpus(clips)
    usable = ((place, features) for place, features in enumerate(heard) if features is not None)
    while chunk := dict(islice(usable, PROBES_AT_ONCE)):
        yield chunk


def enrol_listing(system: System, listing: Listing, by: str | list[str]) -> dict[Any, Enrolment]:
    """One enrolment for each group of rows, in the order in which the groups first appear."""
    heard = listing.rows.assign(features=np.fromiter(system.front_end.hear_corpus(listing.clips), object))
    groups = {
        key: list(usable_clips(key, list(rows["clip"]), list(rows["features"])).values())
        for key, rows in heard.groupby(by, sort=False)
    }
    return dict(zip(groups, system.enrol(list(groups.values())), strict=True))


def score_clips(
    system: System,
    enrolments: Sequence[Enrolment],
    clips: Sequence[Clip],
    emotions: Sequence[np.ndarray | None] = (None,),
) -> Evidence:
    """Like :meth:`System.evidence`, with NaN scores for each probe that has too little speech."""
    shape = len(emotions), len(system.ensemble.scorers), len(enrolments), len(clips)
    whole = Evidence(
        np.full(shape, np.nan, np.float32), np.ones(shape[2:], np.float32), np.zeros(shape[1:], np.float32)
    )
    for chunk in heard_chunks(system, clips):
        places = list(chunk)
        labels = [None if given is None else given[places].tolist() for given in emotions]
        for array, part in zip(whole, system.evidence(enrolments, list(chunk.values()), labels), strict=True):
            array[..., places] = part
    return whole


def trial_columns(scores: np.ndarray, is_trusted: np.ndarray, threshold: float) -> pd.DataFrame:
    """``score``, ``accepted`` and ``note`` of each trial."""
    if not is_trusted.all():
        count = f"{(~is_trusted).sum():,} of {len(scores):,} trials"
        logger.warning("%s are rejected, as %s. %s", count, UNFAMILIAR, UNFAMILIAR_REMEDY)
    return pd.DataFrame(
        {
            "score": np.nan_to_num(scores, nan=REFUSED).astype(np.float32),
            "accepted": ((scores > threshold) & is_trusted).astype(int),
            "note": np.array(["", UNFAMILIAR, TOO_LITTLE_SPEECH], object)[
                np.where(np.isnan(scores), 2, ~is_trusted)
            ],
        }
    )


def score_tables(
    system: System, enrolled: Listing, probes: Listing, emotions: Sequence[str] | None
) -> pd.DataFrame:
    """See :meth:`SpeakerVerifier.score`."""
    if emotions is not None:
        if len(emotions) != len(probes.rows):
            raise InputError(
                f"There are {len(probes.rows)} probes, but {len(emotions)} emotions. Give one for each."
            )
        if not system.ensemble.cohort:
            raise InputError(
                "E-Norm needs a trained system's cohort. Leave out `emotions`, or train a system."
            )
        if unknown := sorted(set(emotions) - {"", *system.ensemble.emotions}):
            logger.warning("E-Norm has no cohort for %s, and uses Z-norm for those probes.", some(unknown))
    system.front_end.check([*enrolled.clips, *probes.clips])
    enrolments = enrol_listing(system, enrolled, "speaker")
    labels = None if emotions is None else np.array(emotions, str)
    scores, is_trusted = system.verdicts(
        score_clips(system, list(enrolments.values()), probes.clips, [labels])
    )
    shown = probes.rows[probes.identifying].rename(columns={"speaker": "probe_speaker"})
    trials = pd.DataFrame({"speaker": list(enrolments)}).merge(shown, how="cross")
    trials = trials.join(trial_columns(scores.ravel(), is_trusted.ravel(), system.calibration.threshold))
    return trials if emotions is None else trials.drop(columns="accepted")
