"""Bare recordings, cut into utterances with their speakers."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.audio.channels import find_parties
from speakergraph.audio.checks import duration
from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import stream
from speakergraph.audio.pauses import LONG_RECORDING_SECONDS, RATE, in_parts, segments
from speakergraph.corpus.turns import read_turns, turns_of
from speakergraph.errors import InputError
from speakergraph.features.encoding import AudioEncoder
from speakergraph.progress import tracked
from speakergraph.storage import StrPath
from speakergraph.voice.diarisation import Parties, check_speaker_count, find_turns

logger = logging.getLogger(__name__)

_TIMES = ["start", "end"]
_COLUMNS = [*_TIMES, "channel", "speaker", "text"]
_LEAST_SPEECH_IN_TURNS = 0.4


@dataclass
class Cutter:
    """Turns the rows of recordings, whose ``path`` holds clips, into rows of utterances.

    Attributes:
        encoder: Gives the voice encoder, if one comes to be needed.
        speech: Whether the run hears only speech. If not, recordings are by default cut by loudness alone.
        diarise: As for :func:`~speakergraph.load_corpus`; so are ``speaker_count`` and ``turns``.
        was_used: Whether the input proved to be recordings.
    """

    encoder: Callable[[], AudioEncoder]
    speech: bool
    diarise: bool = False
    speaker_count: int | None = None
    turns: StrPath | None = None
    was_used: bool = False

    def __post_init__(self) -> None:
        check_speaker_count(self.speaker_count)
        self._given = None if self.turns is None else read_turns(self.turns)
        self._is_asked = self.diarise or self.speaker_count is not None or self.turns is not None
        self._voices_named = 0

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        self.was_used, clips = True, list(rows["path"])
        measured = enumerate(map(self._seconds, tracked(clips, "Reading recordings")))
        lengths = {row: seconds for row, seconds in measured if seconds}
        given = {row: self._given_turns(clips[row], lengths[row], len(clips)) for row in lengths}
        # Training must know a voice across recordings, to keep it on one side of the split.
        names_speakers = self._is_asked or (self.speech and "emotion" not in rows)
        parts: dict[int, pd.DataFrame] = {}
        for row, seconds in lengths.items():
            with suppress(InputError):  # a file's fault is reported with all the others, when it is encoded
                parts[row] = (
                    self._by_speaker(clips[row], seconds, given[row])
                    if names_speakers
                    else pd.DataFrame(segments(stream(clips[row]), self.speech), columns=_TIMES)
                )
        parts = {row: part for row, part in parts.items() if len(part)}
        if not parts:
            return rows
        cut = pd.concat(part.set_axis([row] * len(part)) for row, part in parts.items())
        if "speaker" in cut:
            cut["speaker"] = _distinct_speakers(cut["speaker"], [clip.path for clip in clips])
        cut = cut.filter(_COLUMNS).replace("", None).dropna(axis=1, how="all")
        return rows.join(cut).reset_index(drop=True)

    def refuse_if_unused(self, source: object) -> None:
        if not self.was_used and (self.speaker_count is not None or self.turns is not None):
            raise InputError(
                f"{source} already has its rows, and `turns` and `speaker_count` are for bare recordings. "
                "Give the recordings themselves."
            )

    def _seconds(self, clip: Clip) -> float | None:
        """The length of a recording that is to be cut."""
        with suppress(InputError):
            if clip.start is None and clip.end is None:
                seconds = duration(clip)
                return seconds if self._is_asked or seconds > LONG_RECORDING_SECONDS else None
        return None

    def _given_turns(self, clip: Clip, seconds: float, recordings: int) -> pd.DataFrame | None:
        if self._given is None or self.turns is None:
            return None
        if recordings > 1 and (self._given["recording"] == "").any():
            raise InputError(
                f"{self.turns} is for one recording, but {recordings} were given. "
                "Give them one at a time, or all their turns in one RTTM file."
            )
        turns = turns_of(self._given, self.turns, clip, seconds)
        if self.speaker_count and (turns["speaker"] != "").all():
            raise InputError(f"{self.turns} already names the speakers. Leave out `speaker_count`.")
        return turns

    def _by_speaker(self, clip: Clip, seconds: float, given: pd.DataFrame | None) -> pd.DataFrame:
        parties = find_parties(clip, self.speaker_count)
        if given is None:
            turns = find_turns(clip, parties, self.encoder, self.speaker_count)
            turns["speaker"] = self._names(turns["speaker"])
        else:
            turns = self._completed(clip, parties, given)
        if turns.empty:
            logger.warning("%s holds no speech.", clip)
            return pd.DataFrame(in_parts(0, seconds, next(iter(parties.values())).loudness), columns=_TIMES)
        speakers = turns["speaker"][turns["speaker"] != ""].nunique()
        where = f", on {len(parties)} channels" * (len(parties) > 1)
        logger.info(
            "%s: %d utterances, by %d speaker%s.", clip, len(turns), speakers, "s" * (speakers != 1) + where
        )
        return turns

    def _completed(self, clip: Clip, parties: Parties, turns: pd.DataFrame) -> pd.DataFrame:
        """Give the user's turns their channels and any missing speakers, and cut the long ones."""
        frames = [
            slice(round(a * RATE), round(b * RATE)) for a, b in zip(turns["start"], turns["end"], strict=True)
        ]
        speech = pd.DataFrame(
            [[found.is_active[span].sum() for found in parties.values()] for span in frames]
        )
        if speech.max(axis=1).sum() < _LEAST_SPEECH_IN_TURNS * RATE * (turns["end"] - turns["start"]).sum():
            logger.warning(
                "Most of %s falls where %s has no speech. Are they another's turns?", self.turns, clip
            )
        is_unnamed = turns["speaker"] == ""
        speech[~is_unnamed] = speech.groupby(turns["speaker"]).transform("sum")[~is_unnamed]
        channels = [list(parties)[best] for best in speech.to_numpy().argmax(axis=1)]
        turns = turns.assign(channel=pd.Series(channels, dtype=object))
        if is_unnamed.any():
            found = find_turns(clip, parties, self.encoder, self.speaker_count)
            numbers = [_most_heard(found, *span) for span in turns[is_unnamed][_TIMES].to_numpy()]
            turns.loc[is_unnamed, "speaker"] = self._names(pd.Series(numbers, dtype=float))
        rows = []
        for start, end, channel, speaker, text in turns[_COLUMNS].itertuples(index=False):
            words = text.split()
            for first, last in in_parts(start, end, parties[channel].loudness):
                said = slice(*(round(len(words) * (time - start) / (end - start)) for time in (first, last)))
                rows.append((first, last, channel, speaker, " ".join(words[said])))
        return pd.DataFrame(rows, columns=_COLUMNS)

    def _names(self, numbers: pd.Series) -> list[str]:
        """Names in order of appearance that no other recording's speakers have."""
        order, first = pd.factorize(numbers)[0], self._voices_named + 1
        self._voices_named += order.max(initial=-1) + 1
        return [f"voice {first + number}" if number >= 0 else "" for number in order]


def _most_heard(turns: pd.DataFrame, start: float, end: float) -> float:
    overlaps = (turns["end"].clip(upper=end) - turns["start"].clip(lower=start)).clip(lower=0)
    return float(np.bincount(turns["speaker"], overlaps).argmax()) if overlaps.any() else np.nan


def _distinct_speakers(speakers: pd.Series, paths: list[Path]) -> list[str]:
    """Tools reuse names such as SPEAKER_00, so a name in several recordings gets each one's path."""
    rows = pd.DataFrame({"name": speakers.fillna("").to_numpy(), "recording": speakers.index})
    is_shared = (rows.groupby("name")["recording"].transform("nunique") > 1) & (rows["name"] != "")
    return [
        f"{paths[recording]}: {name}" if shared else name
        for name, recording, shared in zip(rows["name"], rows["recording"], is_shared, strict=True)
    ]
