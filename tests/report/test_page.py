import base64
import re
from xml.etree import ElementTree

import pandas as pd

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
