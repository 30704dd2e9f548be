"""One HTML file that needs no network and runs no script, and its figures and tables as files."""

import base64
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from itertools import chain, count
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from speakergraph.report.export import write_csv, write_latex
from speakergraph.report.plots import drawing
from speakergraph.report.terminal import cell_text
from speakergraph.report.text import printable
from speakergraph.storage import StrPath, atomic_file

PRINT_DPI = 300


class Page:
    """A report, built from top to bottom. All that it is given is shown as text.

    A table or figure's files take its ``name``, or else its section's.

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

    def headlines(self, figures: Mapping[str, str], details: Mapping[str, str] | None = None) -> None:
        """Add a row of large figures, each under its label and over any ``details`` for that label."""
        self._blocks.append({"kind": "headlines", "figures": dict(figures), "details": details or {}})

    def table(
        self,
        frame: pd.DataFrame,
        caption: str = "",
        strong: Sequence[tuple[int, int]] = (),
        name: str | None = None,
    ) -> None:
        """Add ``frame`` without its index. Floats get one decimal; ``strong`` (row, column) is bold."""
        rows = [[cell_text(value) for value in row] for row in frame.itertuples(index=False)]
        self._blocks.append(
            {
                "kind": "table",
                "name": self._file_name("table", name),
                "frame": frame,
                "rows": rows,
                "text": caption,
                "strong": strong,
            }
        )

    @contextmanager
    def figure(
        self, caption: str, width: float = 10, height: float = 3.6, name: str | None = None
    ) -> Iterator[Figure]:
        """Yield an empty matplotlib figure, sized in inches, and add what was drawn on it."""
        svg, files = io.StringIO(), {"pdf": io.BytesIO(), "png": io.BytesIO()}
        with drawing(width, height) as figure:
            yield figure
            figure.savefig(svg, format="svg", metadata={"Date": None})
            figure.set_layout_engine("none")  # it is laid out, which takes half of the time
            figure.savefig(files["pdf"], format="pdf", metadata={"CreationDate": None}, dpi=PRINT_DPI)
            figure.savefig(files["png"], format="png", dpi=PRINT_DPI)
        # A control character in a label would make the XML invalid.
        text = "\n".join(map(printable, svg.getvalue().split("\n")))
        self._blocks.append(
            {
                "kind": "figure",
                "name": self._file_name("figure", name),
                "files": files,
                "svg": base64.b64encode(text.encode()).decode(),
                "text": caption,
            }
        )

    def write(self, path: StrPath) -> None:
        """Write the page, and beside ``report.html`` the folders ``report-figures`` and ``report-tables``."""
        path = Path(path)
        for block in self._blocks:
            stem = path.with_name(f"{path.stem}-{block['kind']}s") / block.get("name", "")
            for suffix, content in block.get("files", {}).items():
                with atomic_file(f"{stem}.{suffix}", durable=False) as partial:
                    partial.write_bytes(content.getvalue())
            if block["kind"] == "table":
                write_csv(block["frame"], stem.with_suffix(".csv"))
                header = list(map(printable, block["frame"].columns))
                write_latex([header, *block["rows"]], block["strong"], stem.with_suffix(".tex"))
        source = resources.files("speakergraph.report").joinpath("page.html").read_text(encoding="utf-8")
        environment = jinja2.Environment(autoescape=True, finalize=printable, trim_blocks=True)
        html = environment.from_string(source).render(page=self, blocks=self._blocks)
        with atomic_file(path) as partial:
            partial.write_text(html, encoding="utf-8")

    def _file_name(self, kind: str, name: str | None) -> str:
        sections = [block["text"] for block in self._blocks if block["kind"] == "section"]
        plain = "-".join(re.findall("[a-z0-9]+", (name or "".join(sections[-1:])).lower()))[:60] or kind
        taken = {block["name"] for block in self._blocks if block["kind"] == kind}
        return next(free for free in chain([plain], (f"{plain}-{n}" for n in count(2))) if free not in taken)
