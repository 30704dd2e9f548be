"""The stated limits on input, and the one way in which several faults are reported together."""

from collections.abc import Iterable, Sequence

from speakergraph.errors import InputError

MAX_CLIP_SECONDS = 1800
MAX_STEPS = 20_000
MAX_WIDTH = 16_384
MAX_TABLE_BYTES = 2**30
MAX_LISTED_FAULTS = 200


def refuse(faults: Sequence[str]) -> None:
    """Raise one error that lists ``faults``, if there are any."""
    faults = list(dict.fromkeys(faults))
    if len(faults) == 1:
        raise InputError(faults[0])
    if faults:
        lines = list(faults[:MAX_LISTED_FAULTS])
        if len(faults) > len(lines):
            lines.append(f"... and {len(faults) - len(lines):,} more.")
        raise InputError("\n  ".join([f"The input has {len(faults):,} faults:", *lines]))


def some(values: Iterable[object], most: int = 8) -> str:
    """The first few ``values``, for a message."""
    names = [str(value)[:60] for value in values]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
