"""The look that all plots share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, which stay apart under colour blindness, and four more for larger label sets.
COLOURS = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6b6b6b", "#882255", "#999933", "#332288", "#8c564b"),
]
_STYLE: Any = {
    "text.parse_math": False,  # A label with dollar signs is text, not a formula.
    "text.usetex": False,
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "svg.hashsalt": "speakergraph",
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b949e",
    "axes.prop_cycle": cycler(color=COLOURS),
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "savefig.dpi": 160,
}


@contextmanager
def drawing(width: float, height: float) -> Iterator[Figure]:
    """Yield an empty figure, sized in inches. Draw and save it inside the block, where the style holds."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield Figure(figsize=(width, height), layout="constrained")
