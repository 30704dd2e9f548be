"""Long recordings, cut into utterances."""

import logging
from contextlib import suppress
from dataclasses import replace

import pandas as pd

from speakergraph.audio.checks import duration
from speakergraph.audio.clip import Clip
from speakergraph.audio.decoding import stream
from speakergraph.audio.pauses import LONG_RECORDING_SECONDS, segments
from speakergraph.errors import InputError
from speakergraph.progress import tracked

logger = logging.getLogger(__name__)


def cut_long_recordings(rows: pd.DataFrame, speech: bool) -> pd.DataFrame:
    """Give each long clip in the column ``path`` a row for each stretch of speech, or else of any sound."""
    parts = [_parts(clip, speech) for clip in tracked(rows["path"], "Reading recordings")]
    return rows.assign(path=pd.Series(parts, rows.index)).explode("path", ignore_index=True)


def _parts(clip: Clip, speech: bool) -> list[Clip]:
    with suppress(InputError):  # a file's fault is reported with all the others, when it is encoded
        if clip.start is None and clip.end is None and duration(clip) > LONG_RECORDING_SECONDS:
            spans = segments(stream(clip), speech)
            logger.info("%s was cut at its pauses into %d parts.", clip, len(spans))
            return [replace(clip, start=start, end=end) for start, end in spans] or [clip]
    return [clip]
