"""From a recorded call to who spoke, for how long, and how they sounded.

python examples/call_summary.py CALL [--speaker-count 2] [--plot timeline.png]
"""

import argparse

import speakergraph as sg
from speakergraph.report.summary import clock
from speakergraph.report.timeline import plot_timeline

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("call", help="an audio or video file")
parser.add_argument("--speaker-count", type=int, help="by default it is found")
parser.add_argument("--plot", help="a .png, .svg or .pdf file for the timeline")
arguments = parser.parse_args()

recognizer = sg.EmotionRecognizer.load()
rows = recognizer.predict(
    arguments.call, diarise=True, speaker_count=arguments.speaker_count, transcribe=True
)
for row in rows.dropna(subset="prediction").itertuples():
    print(f"{clock(row.start):>7}  {row.speaker:<9}{row.prediction:<9}{row.text}")

print("\n" + sg.summarise(rows).drop(columns="path").set_index("speaker").T.to_string())
if arguments.plot:
    plot_timeline(rows, arguments.plot)
