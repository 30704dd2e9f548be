"""Draw the README's picture: python scripts/plot_conditions.py RESULTS.json docs/images/conditions.png"""

import json
import sys
from pathlib import Path

from speakergraph.report.plots import COLOURS, drawing

systems = json.loads(Path(sys.argv[1]).read_text())["systems"]
plain = 100 * systems["amfn"]["mean"]["uar"]
scores = {name: 100 * scores["uar"] for name, scores in systems["sagmn"]["mean"]["conditions"].items()}
with drawing(7.5, 2.6) as figure:
    axes = figure.subplots()
    axes.axvline(plain, color="grey", linestyle="--", label=f"AMFN, no graph: {plain:.1f}")
    axes.hlines(list(scores), plain, list(scores.values()), color=COLOURS[0])
    axes.plot(list(scores.values()), list(scores), "o", color=COLOURS[0], label="SaGMN")
    for name, score in scores.items():
        axes.annotate(f"{score:.1f}", (score, name), (8, 0), textcoords="offset points", va="center")
    axes.invert_yaxis()
    axes.margins(0.15)
    axes.set_xlabel("UAR (%) on 30 unseen CREMA-D speakers, by what is predicted together")
    axes.legend(loc="lower right")
    figure.savefig(sys.argv[2], dpi=110)
