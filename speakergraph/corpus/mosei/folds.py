"""The standard folds: which videos are for training, validation and testing."""

import ast
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from speakergraph.downloads import fetch_file
from speakergraph.errors import InputError
from speakergraph.storage import StrPath

logger = logging.getLogger(__name__)

SDK_FILE = "cmu_mosei_std_folds.py"
SDK_URL = (
    "https://raw.githubusercontent.com/CMU-MultiComp-Lab/CMU-MultimodalSDK/"
    f"4f2eadcd7e7b9e20e83b868cdad385b41830285c/mmsdk/mmdatasdk/dataset/standard_datasets/CMU_MOSEI/{SDK_FILE}"
)
SDK_SHA256 = "4e13a2f538cf02ab56144eb2a91ca48a4024ce64faaae790ab9ff1c3f399b473"
LARGEST_FILE = 2_000_000
"""Bytes. The 3,227 standard ids take under 50 kB."""

_FILE_NAMES = {"train": "train(ing)?", "valid": "val|valid|validation|dev", "test": "test(ing)?"}
_REMEDY = (
    f"Give `folds` the SDK's {SDK_FILE}, or a folder with train.txt, valid.txt and test.txt (one id a line)."
)


def read_folds(folds: StrPath | Sequence[StrPath]) -> dict[str, str]:
    """Return each video's fold.

    Args:
        folds: The SDK's Python file, which is parsed and not run; or three lists of video ids, as files or as
            the folder that holds them. A list's name says which fold it is; failing that, their order does.
    """
    paths = [Path(folds)] if isinstance(folds, str | os.PathLike) else [Path(path) for path in folds]
    source = ", ".join(map(str, paths))
    if len(paths) == 1 and not paths[0].is_dir():
        lists = _parse_sdk_file(paths[0])
    else:
        lists = {fold: _parse_id_list(path) for fold, path in _name_id_lists(paths, source).items()}

    fold_of: dict[str, str] = {}
    for fold, videos in lists.items():
        if not videos:
            raise InputError(f"{source}: the {fold} fold has no videos. {_REMEDY}")
        for video in videos:
            if fold_of.setdefault(video, fold) != fold:
                raise InputError(
                    f"{source}: video {video!r} is in both {fold_of[video]} and {fold}. Keep it in one."
                )
    return fold_of


def standard_folds(near: Path) -> dict[str, str]:
    """Return each video's standard fold, from the SDK's file in the folder ``near`` or in the cache.

    The cache is filled by one download.
    """
    if (near / SDK_FILE).is_file():
        logger.info("Taking the folds from %s", near / SDK_FILE)
        return read_folds(near / SDK_FILE)
    return read_folds(fetch_file(SDK_URL, SDK_SHA256, _REMEDY))


def _text(path: Path) -> str:
    if not path.is_file() or path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is missing, or too large for a list of folds. {_REMEDY}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def _parse_sdk_file(path: Path) -> dict[str, list[str]]:
    text = _text(path)
    try:
        assigned = {
            target.id: statement.value
            for statement in ast.parse(text).body
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }
        lists = {fold: ast.literal_eval(assigned[f"standard_{fold}_fold"]) for fold in _FILE_NAMES}
        if all(
            isinstance(ids, list) and all(isinstance(video, str) for video in ids) for ids in lists.values()
        ):
            return lists
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"{path} does not set standard_train_fold, _valid_ and _test_ to lists of strings. {_REMEDY}"
    )


def _name_id_lists(paths: list[Path], source: str) -> dict[str, Path]:
    files = sorted(paths[0].glob("[!.]*.txt")) if len(paths) == 1 else paths
    named = {
        fold: [path for path in files if re.search(f"(?<![a-z])({names})(?![a-z])", path.stem.lower())]
        for fold, names in _FILE_NAMES.items()
    }
    if all(len(matches) == 1 for matches in named.values()):
        return {fold: matches[0] for fold, matches in named.items()}
    if len(paths) == len(_FILE_NAMES):
        return dict(zip(_FILE_NAMES, paths, strict=True))
    raise InputError(f"{source}: expected one id list each for train, valid and test. {_REMEDY}")


def _parse_id_list(path: Path) -> list[str]:
    videos = [line.strip() for line in _text(path).splitlines() if line.strip()]
    for video in videos:
        if not re.fullmatch(r"[\w.-]+", video):
            raise InputError(f"{path}: the line {video[:40]!r} is not a video id. Write one id a line.")
    return videos
