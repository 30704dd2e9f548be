"""Folders whose names say who speaks and how: public corpora, and a folder for each emotion."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from speakergraph.audio.files import best_copies_first, list_left_out
from speakergraph.corpus.headers import SPLITS, USUAL_EMOTIONS
from speakergraph.errors import InputError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """A corpus's file names.

    Attributes:
        name: The corpus.
        pattern: Matches a file's stem. Its groups are ``speaker``, ``emotion``, and ``clip``, which is the
            same for all copies of one recording.
        emotions: The emotion for each code.
        unwanted: Patterns of stems that are left out, each with its reason.
    """

    name: str
    pattern: str
    emotions: Mapping[str, str]
    unwanted: tuple[tuple[str, str], ...] = ()


RECIPES = (
    Recipe(
        "CREMA-D",
        # One clip is published both as 1040_ITH_SAD_X and as 1040_ITH_SAD_XX.
        r"(?P<clip>(?P<speaker>1\d{3})_[A-Z]{3}_(?P<emotion>[A-Z]{3})_(LO|MD|HI|X))X?",
        {"ANG": "anger", "DIS": "disgust", "FEA": "fear", "HAP": "happy", "NEU": "neutral", "SAD": "sad"},
    ),
    Recipe(
        "EmoDB",
        r"(?P<clip>(?P<speaker>\d\d)[ab]\d\d(?P<emotion>[A-Z])[a-z])",
        # The initials are German: Wut, Langeweile, Ekel, Angst, Freude, Trauer.
        {"W": "anger", "L": "boredom", "E": "disgust", "A": "fear", "F": "happy", "T": "sad", "N": "neutral"},
    ),
    Recipe(
        "RAVDESS",
        # Modality, speech or song, emotion, intensity, statement, repetition, actor.
        r"0[123]-(?P<clip>0[12]-(?P<emotion>\d\d)-0[12]-0[12]-0[12]-(?P<speaker>\d\d))",
        {
            f"{code:02}": emotion
            for code, emotion in enumerate(
                ["neutral", "calm", "happy", "sad", "anger", "fear", "disgust", "surprise"], start=1
            )
        },
        unwanted=((r"02-", "video without sound"), (r"0.-02-", "song")),
    ),
)


def read_recipe(folder: Path, files: list[Path]) -> pd.DataFrame | None:
    """Return the manifest of a CREMA-D, EmoDB or RAVDESS folder, or None for any other folder.

    A folder counts as a corpus when most of its media ``files``, at any depth, are named as the corpus's are.
    Each recording is listed once, however many formats or copies there are. RAVDESS's songs are left out
    unless the folder has no speech.

    Returns:
        The columns ``path`` (relative to ``folder``), ``speaker`` and ``emotion``, in the order of the clips'
        names.
    """
    files = best_copies_first([path.relative_to(folder) for path in files])
    matches = {recipe.name: _matches(recipe, files) for recipe in RECIPES}
    found = [recipe for recipe in RECIPES if matches[recipe.name]]
    if 2 * sum(map(len, matches.values())) <= len(files):
        return None
    if len(found) > 1:
        names = " and ".join(recipe.name for recipe in found)
        raise InputError(f"{folder} holds files of {names}. Give one corpus's folder, or write a manifest.")

    recipe, named = found[0], matches[found[0].name]
    list_left_out([path for path in files if path not in named], f"not named as {recipe.name}'s")
    for pattern, reason in recipe.unwanted:
        wanted = {path: match for path, match in named.items() if not re.match(pattern, path.stem)}
        if wanted:
            _log_left_out([path for path in named if path not in wanted], reason)
            named = wanted

    best: dict[str, Path] = {}
    _log_left_out(
        [path for path in named if best.setdefault(named[path]["clip"], path) != path], "second copies"
    )
    paths = [best[clip] for clip in sorted(best)]
    logger.info("Reading %s as %s: %s clips", folder, recipe.name, f"{len(paths):,}")
    return pd.DataFrame(
        {
            "path": [path.as_posix() for path in paths],
            "speaker": [named[path]["speaker"] for path in paths],
            "emotion": [recipe.emotions[named[path]["emotion"]] for path in paths],
        }
    )


def read_layout(folder: Path, files: list[Path]) -> pd.DataFrame:
    """Return each file's ``emotion`` and ``split``, where the folders at one depth are named for them."""
    levels = pd.DataFrame(
        [dict(enumerate(path.relative_to(folder).parts[:-1])) for path in files], dtype=str
    ).fillna("")
    found = {}
    for _, names in levels.items():
        distinct = pd.Series(names[names != ""].str.casefold().unique())
        if distinct.isin(SPLITS).all():
            found["split"] = names
        elif distinct.isin(USUAL_EMOTIONS).mean() >= 0.5:
            found["emotion"] = names
    return pd.DataFrame(found, index=range(len(files)))


def _matches(recipe: Recipe, files: list[Path]) -> dict[Path, re.Match[str]]:
    matches = {path: re.fullmatch(recipe.pattern, path.stem) for path in files}
    return {path: match for path, match in matches.items() if match and match["emotion"] in recipe.emotions}


def _log_left_out(paths: list[Path], reason: str) -> None:
    if paths:
        logger.info("Files left out (%s): %s, such as %r", reason, f"{len(paths):,}", paths[0].as_posix())
