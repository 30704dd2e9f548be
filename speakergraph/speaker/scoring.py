"""Enrolling and scoring whole tables of clips."""

import logging
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Audio
from speakergraph.corpus.sources import Source
from speakergraph.errors import InputError, some
from speakergraph.speaker.calibration import Calibration
from speakergraph.speaker.front_end import TOO_LITTLE_SPEECH, Features, FrontEnd
from speakergraph.speaker.listing import read_listing
from speakergraph.speaker.panel import PROBES_AT_ONCE, Enrolment, Panel

logger = logging.getLogger(__name__)

# The score of a clip with too little speech. It is finite, so that any tool can rank it last.
REFUSED = -1000.0
UNFAMILIAR = "enrolled on recordings unlike the training ones"


def usable_clips(speaker: object, audio: Sequence[Audio], heard: Sequence[Features | None]) -> list[Features]:
    """The features of a speaker's clips that hold speech. The others are named."""
    names = list(map(str, audio))
    silent = [name for name, features in zip(names, heard, strict=True) if features is None]
    if len(silent) == len(audio):
        cause = f"there is {TOO_LITTLE_SPEECH} in {', '.join(silent[:3])}" if silent else "no clip was given"
        raise InputError(f"{speaker!r} cannot be enrolled: {cause}. Give a recording of their speech.")
    for name in silent:
        logger.warning("Left out of the enrolment, with %s: %s", TOO_LITTLE_SPEECH, name)
    return [features for features in heard if features is not None]


def enrol_listing(panel: Panel, front_end: FrontEnd, listing: pd.DataFrame, by: Any) -> dict[Any, Enrolment]:
    """One enrolment for each group of rows, in the order in which the groups first appear."""
    if listing.empty:
        raise InputError(
            f"{listing.attrs['source']} has no row to enrol on. Its split column leaves them all out."
        )
    heard = listing.assign(features=np.fromiter(front_end.hear_corpus(list(listing["clip"])), object))
    groups = {
        key: usable_clips(key, list(rows["clip"]), list(rows["features"]))
        for key, rows in heard.groupby(by, sort=False)
    }
    return dict(zip(groups, panel.enrol(list(groups.values())), strict=True))


def score_listing(
    panel: Panel,
    front_end: FrontEnd,
    enrolments: Sequence[Enrolment],
    listing: pd.DataFrame,
    emotions: Sequence[np.ndarray | None] = (None,),
) -> np.ndarray:
    """Like :meth:`Panel.scores`, with NaN for each probe that has too little speech."""
    scores = np.full((len(emotions), len(panel.scorers), len(enrolments), len(listing)), np.nan, np.float32)
    heard = front_end.hear_corpus(list(listing["clip"]))
    usable = ((row, features) for row, features in enumerate(heard) if features is not None)
    while chunk := dict(islice(usable, PROBES_AT_ONCE)):
        labels = [None if given is None else given[list(chunk)].tolist() for given in emotions]
        scores[..., list(chunk)] = panel.scores(enrolments, list(chunk.values()), labels)
    return scores


def unfamiliar_message(speakers: Sequence[str]) -> str:
    return (
        f"The clips of {some(speakers)} come from a microphone, room or codec that is new to this system, so "
        "it would accept anyone who was recorded that way. Train a system on recordings like these."
    )


def score_tables(
    panel: Panel,
    front_end: FrontEnd,
    calibration: Calibration,
    enroll: Source,
    probes: Source,
    emotions: Sequence[str] | None,
) -> pd.DataFrame:
    """See :meth:`SpeakerVerifier.score`."""
    enrolled, listing = (
        read_listing(enroll).query("split != 'none'"),
        read_listing(probes, needs_speakers=False),
    )
    if emotions is not None and len(emotions) != len(listing):
        raise InputError(f"There are {len(listing)} probes, but {len(emotions)} emotions. Give one for each.")
    if unknown := sorted(set(() if emotions is None else emotions) - {"", *panel.emotions}):
        logger.warning("E-Norm has no cohort for %s, and uses Z-norm for those probes.", some(unknown))
    labels = None if emotions is None else np.array(emotions, str)
    front_end.check([*enrolled["clip"], *listing["clip"]])
    enrolments = enrol_listing(panel, front_end, enrolled, enrolled["speaker"])
    scores = score_listing(panel, front_end, list(enrolments.values()), listing, [labels])
    fused = calibration.fuse(panel.names, scores[0]).ravel()
    shown = listing[listing.attrs["identifying"]].rename(columns={"speaker": "probe_speaker"})
    trials = pd.DataFrame({"speaker": list(enrolments)}).merge(shown, how="cross")
    trials["score"] = np.nan_to_num(fused, nan=REFUSED).astype(np.float32)
    unfamiliar = [name for name, enrolment in enrolments.items() if not calibration.holds_for(enrolment)]
    if unfamiliar:
        logger.warning("%s Their trials are scored, and none is accepted.", unfamiliar_message(unfamiliar))
    is_unfamiliar = trials["speaker"].isin(unfamiliar).to_numpy()
    if emotions is None:
        trials["accepted"] = ((fused > calibration.threshold) & ~is_unfamiliar).astype(int)
    return trials.assign(
        note=np.select([np.isnan(fused), is_unfamiliar], [TOO_LITTLE_SPEECH, UNFAMILIAR], "")
    )
