"""Users' text, made safe to show."""

import re

# Control codes, the marks that reverse the direction of text, and code points that no encoding can write.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Return ``text`` with each control character spelt out, as in ``\\x1b``."""
    return _UNPRINTABLE.sub(lambda found: ascii(found.group())[1:-1], str(text))
