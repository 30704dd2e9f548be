"""Finding the recordings in a folder."""

import logging
import os
from pathlib import Path

from speakergraph.errors import some

logger = logging.getLogger(__name__)

# Lossless formats come first: of two copies of a recording, the earlier is read.
MEDIA_SUFFIXES = tuple(
    ".wav .wave .bwf .rf64 .w64 .flac .aif .aiff .aifc .sph .nist .au .snd .caf .ape .wv .tta .mp3 .ogg .oga "  # noqa: SIM905
    ".opus .spx .m4a .m4b .m4r .aac .ac3 .eac3 .mp2 .mpga .mka .weba .wma .amr .awb .gsm .3ga .dss .voc .mp4 "
    ".m4v .mov .mkv .webm .flv .f4v .avi .wmv .asf .ogv .3gp .3gpp .3g2 "
    ".mpg .mpeg .vob .ts .mts .m2ts .mxf".split()
)


def is_media(path: str | Path) -> bool:
    return str(path).lower().endswith(MEDIA_SUFFIXES)


def media_files(folder: Path) -> list[Path]:
    """The audio and video files in and below ``folder``, by name. Other visible files are listed."""
    files: list[Path] = []
    visited = set()
    for place, folders, names in os.walk(folder, onerror=_left_out, followlinks=True):
        visited.add(Path(place).resolve())
        folders[:] = sorted(
            name for name in folders if name[0] != "." and Path(place, name).resolve() not in visited
        )
        files += [Path(place, name) for name in names if name[0] != "."]
    list_left_out([path for path in files if not is_media(path)], "not named as audio or video")
    return sorted(filter(is_media, files))


def best_copies_first(files: list[Path]) -> list[Path]:
    """Lossless files, then the least nested."""
    return sorted(files, key=lambda path: (MEDIA_SUFFIXES.index(path.suffix.lower()), len(path.parts), path))


def list_left_out(paths: list[Path], reason: str) -> None:
    if paths:
        logger.warning("Left out, as %s: %s.", reason, some(sorted(path.name for path in paths), 5))


def _left_out(error: OSError) -> None:
    list_left_out([Path(error.filename)], f"unreadable ({error.strerror})")
