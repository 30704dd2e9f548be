"""Progress bars, shown only while the package's logger is at INFO and stderr is a terminal."""

import logging
import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def shows_progress() -> bool:
    return logging.getLogger("speakergraph").isEnabledFor(logging.INFO) and sys.stderr.isatty()


def tracked(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Yield ``items`` under a progress bar on stderr."""
    if not shows_progress():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total=total, console=Console(stderr=True), transient=True)
