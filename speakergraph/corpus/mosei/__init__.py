"""CMU-MOSEI, from the files that people hold: the SDK's, MultiBench's, MulT's or MMSA's."""

from speakergraph.corpus.mosei.reader import is_mosei, read_mosei

__all__ = ["is_mosei", "read_mosei"]
