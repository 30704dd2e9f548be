"""Draw the README's timeline, of a call that is spliced from two of CREMA-D's test speakers.

python -m scripts.plot_call DATA docs/images/call.png
"""

import sys
from pathlib import Path

from benchmarks.diarisation import calls
from speakergraph import EmotionRecognizer
from speakergraph.report.timeline import plot_timeline

channels, _ = next(calls(Path(sys.argv[1]), "crema-d", 1))
rows = EmotionRecognizer.load().predict(channels.sum(axis=1))
plot_timeline(rows.assign(path="A generated call of two actors, with hold music in the middle"), sys.argv[2])
