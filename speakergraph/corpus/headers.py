"""The names under which people write each column of a manifest."""

import re

USUAL_EMOTIONS = {
    spelling: spellings.split()[0]
    for spellings in (
        "anger angry,anxiety,boredom bored,calm,contempt,disgust disgusted,excitement excited,fear fearful,"  # noqa: SIM905
        "frustration frustrated,happy happiness,joy,neutral,sad sadness,surprise surprised".split(",")
    )
    for spelling in spellings.split()
}
"""Each usual spelling of an emotion, and the one that stands for it."""

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev", "devel", "development"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
    "none": "none",
    "": "",
}
_MILLISECONDS, _MINUTES = "ms|msecs?|millis(econds?)?", "mins?|minutes?"
_UNIT = rf"(_?(in_)?(s|secs?|seconds?|hh_mm_ss(_ms)?|ss_msec|{_MILLISECONDS}|{_MINUTES}))?"
_PIECE = "((t|time|seg|segment|utt|utterance|clip|turn)_?)?"
OTHER_NAMES = {
    "path": r"((audio|wav|sound|clip|media|video)_?)?(file_?)?(name|path)?|recording|utterance",
    "text": r"transcript(ion)?|sentence|utterance",
    "visual": r"faces?|openface",
    "speaker": r"(speaker|spkr?|actor|subject|participant|talker|person|client)(_?(id|name|no|number|code))?",
    "emotion": r"emo|emotions|(emo(tion)?_?)?(label|class|category)",
    "split": r"fold|subset|set|partition|part|mode|data_?(set|split)",
    "id": r"(utt|utterance|segment|sample)_?id",
    "start": rf"({_PIECE}(start|begin|onset|from)(_?(time|at))?|[tx]min){_UNIT}",
    "end": rf"({_PIECE}(end|stop|finish|to)(_?(time|at))?|[tx]max){_UNIT}",
    "duration": rf"{_PIECE}(duration|dur|length){_UNIT}",
    "offset": rf"offset(_?time)?{_UNIT}",
    "channel": r"(channel|chan|ch)(_?(id|index|no))?",
}
"""For each column, a pattern of its other names, as :func:`plain_name` gives them."""

_ANY_NAME = re.compile("|".join([*OTHER_NAMES, *OTHER_NAMES.values(), "video_id|frame(_?no)?|timestamp"]))


def plain_name(header: str) -> str:
    """A header as words alone: ``Start (ms)`` gives ``start_ms``."""
    return "_".join(re.findall(r"[^\W_]+", header.casefold()))


def is_known(header: str) -> bool:
    return bool(name := plain_name(header[:40])) and bool(_ANY_NAME.fullmatch(name))


def seconds_in(header: str) -> float:
    """The seconds in one of the units that a header names."""
    if re.search(f"(?<!ss_)({_MILLISECONDS})$", plain_name(header)):  # ELAN's ss.msec is seconds
        return 0.001
    return 60.0 if re.search(f"_({_MINUTES})$", plain_name(header)) and plain_name(header) != "t_min" else 1.0
