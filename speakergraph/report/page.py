"""One HTML file that needs no network and runs no script."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from speakergraph.report.plots import drawing
from speakergraph.report.terminal import cell_text
from speakergraph.report.text import printable
from speakergraph.storage import atomic_file


class Page:
    """A report, built from top to bottom. All that it is given is shown as text.

    Example:
        >>> page = Page("Verification", "CREMA-D, 30 test speakers")
        >>> page.section("Equal error rates")
        >>> page.table(pd.DataFrame({"system": ["GMM-UBM"], "EER %": [12.5]}), "Lower is better.")
        >>> with page.figure("The DET curves.") as figure:
        ...     _ = figure.subplots().plot([0, 1], [1, 0])
        >>> page.write("report.html")  # doctest: +SKIP
    """

    def __init__(self, title: str, subtitle: str = "") -> None:
        self.title = title
        self.subtitle = subtitle
        self._blocks: list[dict[str, Any]] = []

    def section(self, title: str, text: str = "") -> None:
        """Begin a section, with an optional first paragraph."""
        self._blocks.append({"kind": "section", "text": title})
        if text:
            self.text(text)

    def text(self, text: str) -> None:
        """Add a paragraph."""
        self._blocks.append({"kind": "text", "text": text})

    def note(self, text: str) -> None:
        """Add a paragraph that stands out, such as why a plot is missing."""
        self._blocks.append({"kind": "note", "text": text})

    def headlines(self, figures: Mapping[str, str]) -> None:
        """Add a row of large figures, each under its label."""
        self._blocks.append({"kind": "headlines", "figures": dict(figures)})

    def table(self, frame: pd.DataFrame, caption: str = "", strong: Sequence[tuple[int, int]] = ()) -> None:
        """Add ``frame`` without its index. Floats get one decimal; ``strong`` (row, column) is bold."""
        rows = [[cell_text(value) for value in row] for row in frame.itertuples(index=False)]
        self._blocks.append(
            {"kind": "table", "header": list(frame.columns), "rows": rows, "text": caption, "strong": strong}
        )

    @contextmanager
    def figure(self, caption: str, width: float = 10, height: float = 3.6) -> Iterator[Figure]:
        """Yield an empty matplotlib figure, sized in inches, and add what was drawn on it."""
        svg = io.StringIO()
        with drawing(width, height) as figure:
            yield figure
            figure.savefig(svg, format="svg", metadata={"Date": None})
        # A control character in a label would make the XML invalid.
        text = "\n".join(map(printable, svg.getvalue().split("\n")))
        self._blocks.append(
            {"kind": "figure", "svg": base64.b64encode(text.encode()).decode(), "text": caption}
        )

    def write(self, path: str | Path) -> None:
        """Write the page, replacing ``path`` in one step."""
        source = resources.files("speakergraph.report").joinpath("page.html").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, finalize=printable, trim_blocks=True)
        html = environment.from_string(source).render(page=self, blocks=self._blocks)
        with atomic_file(Path(path)) as temporary:
            temporary.write_text(html, encoding="utf-8")
