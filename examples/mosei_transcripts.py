"""Compare SaGMN with its graph-free backbone on CMU-MOSEI's transcripts alone.

    python examples/mosei_transcripts.py [TABLE] [--text-encoder NAME]

The table has the columns video_id, fold, text, and a score for each emotion. With no table it runs on a small
generated stand-in. It needs the pretrained extra.
"""

import argparse
import logging
import tempfile

from speakergraph import EmotionRecognizer, load_corpus
from speakergraph.corpus.mosei.generated import generate_table

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("table", nargs="?", help="a CSV, TSV or JSON Lines file, one sentence a row")
parser.add_argument("--text-encoder", help="a text model's hub name or folder")
arguments = parser.parse_args()
logging.basicConfig(format="%(message)s")
logging.getLogger("speakergraph").setLevel(logging.INFO)

with tempfile.TemporaryDirectory() as scratch:
    if arguments.table is None:
        print("No table was given, so this is a generated stand-in. Its scores say nothing about CMU-MOSEI.")
    table = arguments.table or generate_table(f"{scratch}/sentences.csv")
    corpus = load_corpus(table, text_encoder=arguments.text_encoder)

# With no voices, edges join the sentences of one video. "alone" shows SaGMN without that context.
for model in ("amfn", "sagmn"):
    scores = EmotionRecognizer(model, epochs=None if arguments.table else 8).fit(corpus).evaluate(corpus)
    alone = scores["conditions"]["alone"]
    print(f"{model}: test UAR {100 * scores['uar']:.1f}; with each sentence alone, {100 * alone['uar']:.1f}")
