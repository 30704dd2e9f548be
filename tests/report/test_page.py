import base64
import re
from xml.etree import ElementTree

import pandas as pd

from speakergraph.report.export import Number
from speakergraph.report.page import Page

HOSTILE = '"><script>alert(1)</script> {{ 7 * 7 }} $\\frac{$ 怒り\x07'


def test_users_text_stays_text_everywhere_on_the_page(tmp_path):
    page = Page(HOSTILE, HOSTILE)
    page.section(HOSTILE, HOSTILE)
    page.note(HOSTILE)
    page.headlines({HOSTILE: HOSTILE})
    page.table(pd.DataFrame({HOSTILE: [HOSTILE], "score": [12.34]}), HOSTILE, strong=[(0, 1)])
    with page.figure(HOSTILE) as figure:
        figure.subplots().bar([HOSTILE], [1])
    page.write(tmp_path / "page.html")

    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script" not in html
    assert html.count("&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }}") == 14
    assert "<b>12.3</b>" in html
    assert "http" not in re.sub(r'base64,[^"]*|http-equiv', "", html)
    svg = ElementTree.fromstring(base64.b64decode(re.search(r'base64,([^"]*)', html).group(1)))
    assert HOSTILE.replace("\x07", r"\x07") in svg.itertext()
    assert sorted(path.suffix for path in tmp_path.glob("page-*/*")) == [".csv", ".pdf", ".png", ".tex"]


def test_tables_are_exported_as_numbers_and_as_latex(tmp_path):
    page = Page("Title")
    page.section("Error rates")
    names = ["=1+1", "[a_b] 5% \\input{x} ~^&#$"]
    scores = [Number(71.26, ".1f", deviation=0.5), Number(50, ".1f")]
    frame = pd.DataFrame({"model": names, "UAR": scores, "gain": [Number(-1, "+.1f", high=2.5), None]})
    page.table(frame, strong=[(0, 1)])
    page.table(frame)
    page.write(tmp_path / "report.html")

    assert (tmp_path / "report-tables" / "error-rates-2.csv").read_text().splitlines()[:2] == [
        "model,UAR,UAR deviation,gain low,gain high",
        "'=1+1,71.26,0.5,-1.0,2.5",
    ]
    assert (tmp_path / "report-tables" / "error-rates.tex").read_text().splitlines()[5:7] == [
        r"=1+1 & \textbf{71.3 $\pm$ 0.5} & -1.0 to +2.5 \\",
        r"{[}a\_b{]} 5\% \textbackslash{}input\{x\} \textasciitilde{}\textasciicircum{}\&\#\$ & 50.0 & - \\",
    ]
