"""Train and test SaGMN on a folder of CMU-MOSEI's .csd files.

    python examples/mosei_csd.py [FOLDER] [--folds FOLDS] [--out RUN]

With no folder it runs on a small generated stand-in.
"""

import argparse
import logging
import tempfile

from speakergraph import EmotionRecognizer, load_corpus
from speakergraph.corpus.mosei.generated import generate_sdk_folder
from speakergraph.report.terminal import print_metrics

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", nargs="?", help="the .csd files, raw or aligned")
parser.add_argument("--folds", help="the SDK's fold file or three id lists' folder; by default, downloaded")
parser.add_argument("--out", help="a folder in which to keep the run")
arguments = parser.parse_args()
logging.basicConfig(format="%(message)s")
logging.getLogger("speakergraph").setLevel(logging.INFO)

with tempfile.TemporaryDirectory() as scratch:
    if arguments.folder is None:
        print("No folder was given, so this is a generated stand-in. Its scores say nothing about CMU-MOSEI.")
    # Frames are averaged by word, one video at a time. Pass out= to keep the corpus for later runs.
    corpus = load_corpus(arguments.folder or generate_sdk_folder(scratch), folds=arguments.folds)

print(corpus)
recognizer = EmotionRecognizer(epochs=None if arguments.folder else 8).fit(corpus, arguments.out)
print_metrics(recognizer.evaluate(corpus))
