"""The one error that stands for a fault in what the user gave, and how faults are listed."""

from collections.abc import Iterable, Sequence

MAX_LISTED_FAULTS = 200


class InputError(ValueError):
    """Bad input. The message says where the fault is, what was found and what to do about it."""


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
