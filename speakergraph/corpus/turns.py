"""Speaker turns from other tools (RTTM, TextGrid, SRT and WebVTT), and ours as RTTM."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.audio.checks import END_SLACK_SECONDS
from speakergraph.audio.clip import Clip
from speakergraph.corpus.tables import TURNS_SUFFIXES, read_text
from speakergraph.errors import InputError, some
from speakergraph.storage import StrPath, atomic_file

COLUMNS = ["line", "recording", "start", "end", "speaker", "text"]
_UNNAMED = ("", "<NA>", "waveform")  # the last is what pyannote calls audio in memory
_NO_SPEECH = ("", "sil", "silent", "silence", "<p:>")
_SPEAKER_TIERS = ("speaker", "speakers")
_VOICE_TAG = r"<v(?:\.\S*)?\s+([^>]+)>"
# "[Ann] ", "[SPEAKER_00]: " or "Ann Lee: ".
_NAME = r"^[-> ]*(?:\[([^\]]{1,40})\]:?\s*(?=[^\s:])|((?:[^\s:,?!]{1,30} ){0,3}[^\s:,?!]{1,30}) ?:\s+)"
_PAUSE_SECONDS = 0.3


def read_turns(path: StrPath) -> pd.DataFrame:
    """Read a file of turns, whose suffix gives its format.

    Returns:
        A row for each turn, in order of time: its ``start`` and ``end``, the ``line`` that it came from, and
        its ``recording``, ``speaker`` and ``text``, each empty where the file does not say.
    """
    path = Path(path)
    if (suffix := path.suffix.lower()) not in TURNS_SUFFIXES:
        raise InputError(f"{path} is no kind of turns file. Give `turns` an .rttm, .TextGrid, .srt or .vtt.")
    rows = {".rttm": _rttm, ".textgrid": _textgrid}.get(suffix, _subtitles)(read_text(path), path)
    turns = pd.DataFrame(rows, columns=COLUMNS).astype({"start": float, "end": float})
    is_timed = np.isfinite(turns["end"]) & (turns["start"] >= 0) & (turns["end"] >= turns["start"])
    if not is_timed.all():
        raise InputError(f"{path}, {turns['line'][~is_timed].iloc[0]} is no span of time. Correct its times.")
    if (turns := turns[turns["end"] > turns["start"]]).empty:
        raise InputError(f"{path} holds no turns. Check that it is a {path.suffix} file, and whole.")
    return turns.sort_values("start", kind="stable", ignore_index=True)


def _rttm(content: str, path: Path) -> list[tuple]:
    rows = []
    for number, fields in enumerate(map(str.split, content.split("\n")), 1):
        if fields[:1] == ["SPEAKER"]:
            try:
                start, end, speaker = float(fields[3]), float(fields[3]) + float(fields[4]), fields[7]
            except (IndexError, ValueError) as error:
                raise InputError(
                    f"{path}, line {number} is not RTTM. "
                    "Write SPEAKER recording 1 start duration <NA> <NA> speaker, with no space in a name."
                ) from error
            rows.append((f"line {number}", fields[1], start, round(end, 6), speaker.replace("<NA>", ""), ""))
    return rows


def _textgrid(content: str, path: Path) -> list[tuple]:
    """Each tier is a speaker's. But a lone tier, or one called speaker, has the speakers as its labels."""
    from praatio.utilities.textgrid_io import parseTextgridStr

    try:
        grid = parseTextgridStr(content)
    except Exception as error:  # the parser lets its own slips through
        raise InputError(
            f"{path} cannot be read as a TextGrid. Save it from Praat as a text file."
        ) from error
    tiers = [
        (
            tier["name"],
            [(float(a), float(b), c) for a, b, c in tier["entries"] if c.lower() not in _NO_SPEECH],
        )
        for tier in grid["tiers"]
        if tier["class"] == "IntervalTier" and not re.search(r"(?i)\bphones?$", tier["name"])
    ]
    tiers = [(name, intervals) for name, intervals in tiers if intervals]
    tiers = [tier for tier in tiers if tier[0].lower() in _SPEAKER_TIERS][:1] or tiers
    rows = []
    for name, intervals in tiers:
        speaker, are_words = re.subn(r"(?i)( - |^)words?$", "", name)
        labels = {label for *_, label in intervals}
        are_names = name.lower() in _SPEAKER_TIERS
        are_names |= len(tiers) == 1 and not are_words and len(labels) <= 0.7 * len(intervals)
        for start, end, label in _phrases(intervals) if are_words else intervals:
            who, text = (label, "") if are_names else (speaker * (len(tiers) > 1), label)
            rows.append((f"tier {name} at {start:g} s", "", start, end, who.replace("sounding", ""), text))
    return rows


def _phrases(words: list[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    phrases = words[:1]
    for start, end, word in words[1:]:
        first, last, text = phrases[-1]
        phrases[-1:] = (
            [(first, end, f"{text} {word}")]
            if start - last < _PAUSE_SECONDS
            else [phrases[-1], (start, end, word)]
        )
    return phrases


def _subtitles(content: str, path: Path) -> list[tuple]:
    import pysubs2

    cues = pysubs2.SSAFile.from_string(content, path.suffix[1:].lower(), keep_html_tags=True)
    # The library leaves the next cue's identifier, and any note, after a blank line.
    marked = [cue.text.split(r"\N\N")[0].replace(r"\N", " ") for cue in cues]
    texts = [html.unescape(re.sub(r"<[^>]*>", "", text)).strip() for text in marked]
    names = [re.match(_NAME, text) for text in texts]
    has_names = 2 * sum(map(bool, names)) >= len(names)  # or else a colon is only punctuation
    rows = []
    for number, (cue, markup, text, name) in enumerate(zip(cues, marked, texts, names, strict=True), 1):
        speaker = html.unescape(tag[1]) if (tag := re.search(_VOICE_TAG, markup)) else ""
        if name and has_names and not speaker:
            speaker, text = name[1] or name[2], text[name.end() :]
        rows.append((f"cue {number}", "", cue.start / 1000, cue.end / 1000, speaker.strip(), text))
    return rows


def turns_of(turns: pd.DataFrame, source: StrPath, clip: Clip, seconds: float) -> pd.DataFrame:
    """Those of ``turns``, which were read from ``source``, that belong to a recording of ``seconds``."""
    ids, recording = turns["recording"], clip.path
    is_only_choice = clip.waveform is not None and ids.nunique() == 1  # audio in memory has no name to check
    own = turns[(ids == _rttm_name(recording)) | is_only_choice]
    if own.empty:
        own = turns[ids.isin([_rttm_name(recording.stem), _rttm_name(recording.name), *_UNNAMED])]
    if own.empty:
        raise InputError(
            f"{source} holds the turns of another recording ({some(ids.unique(), 3)}), and none of "
            f"{recording}. Give this one's, or write {_rttm_name(recording.stem)} in the second field."
        )
    if len(late := own[(own["start"] >= seconds) | (own["end"] > seconds + END_SLACK_SECONDS)]):
        raise InputError(
            f"{source}, {late['line'].iloc[0]} ends at {late['end'].iloc[0]:g} s, but {recording} lasts "
            f"{seconds:.1f} s. The turns must be another recording's; give this one's."
        )
    return own.reset_index(drop=True)


def write_rttm(rows: pd.DataFrame, path: StrPath) -> None:
    """Write a line for each row that has a ``speaker``, a ``start`` and an ``end``.

    A recording is named by its file's stem, or where two share one by its path.
    """
    rows = rows if "path" in rows else rows.rename(columns={"video_id": "path"})
    rows = rows.reindex(columns=["path", "start", "end", "channel", "speaker"]).fillna({"channel": 0})
    rows = rows[rows["speaker"] != ""].dropna()
    names = _recording_names(list(rows["path"].unique()))
    lines = [
        f"SPEAKER {names[name]} {int(channel) + 1} {start:.3f} {end - start:.3f} <NA> <NA> "
        f"{_rttm_name(speaker)} <NA> <NA>\n"
        for name, start, end, channel, speaker in rows.itertuples(index=False)
    ]
    with atomic_file(path) as partial:
        partial.write_text("".join(lines), "utf-8", "backslashreplace", "\n")


def _recording_names(paths: Sequence[str]) -> dict[str, str]:
    stems = pd.Series([Path(path).stem for path in paths])
    shared = stems.duplicated(keep=False)
    return {
        path: _rttm_name(path if twin else stem)
        for path, stem, twin in zip(paths, stems, shared, strict=True)
    }


def _rttm_name(name: object) -> str:
    return re.sub(r"\s", "_", str(name))
