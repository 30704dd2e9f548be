"""Train and test SaGMN on MultiBench's, MulT's or MMSA's pickle of CMU-MOSEI.

    python examples/mosei_pickle.py [PICKLE] [--labels CMU_MOSEI_Labels.csd | --sentiment] [--out RUN]

With no pickle it runs on a small generated stand-in for MulT's.
"""

import argparse
import logging
import tempfile

from speakergraph import EmotionRecognizer, load_corpus
from speakergraph.corpus.mosei.generated import generate_pickle, generate_table
from speakergraph.report.terminal import print_metrics

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("pickle", nargs="?", help="mosei_raw.pkl, mosei_senti_data.pkl, aligned_50.pkl, ...")
parser.add_argument("--labels", help="the label file; MulT's and MMSA's pickles hold sentiment only")
parser.add_argument("--sentiment", action="store_true", help="learn that, which needs no label file")
parser.add_argument("--out", help="a folder in which to keep the run")
arguments = parser.parse_args()
logging.basicConfig(format="%(message)s")
logging.getLogger("speakergraph").setLevel(logging.INFO)

with tempfile.TemporaryDirectory() as scratch:
    path, labels = arguments.pickle, arguments.labels
    if path is None:
        print("No pickle was given, so this is a generated stand-in. Its scores say nothing about CMU-MOSEI.")
        path, labels = (
            generate_pickle(f"{scratch}/mosei.pkl", "mult"),
            generate_table(f"{scratch}/labels.csv"),
        )
    # The padding is taken off and the emotions are joined by id. No code in the pickle is run.
    corpus = (
        load_corpus(path, ratings="sentiment") if arguments.sentiment else load_corpus(path, labels=labels)
    )

print(corpus)
recognizer = EmotionRecognizer(epochs=None if arguments.pickle else 8).fit(corpus, arguments.out)
print_metrics(recognizer.evaluate(corpus))
