"""A stretch of an audio or video file."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Clip:
    """A file, or the part of it from ``start`` to ``end`` seconds.

    Attributes:
        origin: Where the clip was named, such as a manifest's row, for messages.
    """

    path: Path
    start: float | None = None
    end: float | None = None
    origin: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", Path(self.path))

    def __str__(self) -> str:
        return f"{self.origin}: {self.path}" if self.origin else str(self.path)
