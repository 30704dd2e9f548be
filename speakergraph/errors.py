"""The one error that stands for a fault in what the user gave."""


class InputError(ValueError):
    """Bad input. The message says where the fault is, what was found and what to do about it."""
