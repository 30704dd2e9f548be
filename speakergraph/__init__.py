"""Emotion recognition on a graph of similar voices, and speaker verification on emotional speech.

Each name is imported on first use, so that taking a model does not load the audio or training libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speakergraph.corpus.arrays import corpus_from_arrays as corpus_from_arrays
    from speakergraph.corpus.corpus import Corpus as Corpus
    from speakergraph.emotion.inputs import load_corpus as load_corpus
    from speakergraph.emotion.recognizer import EmotionRecognizer as EmotionRecognizer
    from speakergraph.errors import InputError as InputError
    from speakergraph.graph.build import utterance_graph as utterance_graph
    from speakergraph.graph.data import UtteranceGraph as UtteranceGraph
    from speakergraph.graph.loader import GraphLoader as GraphLoader
    from speakergraph.graph.transform import SpeakerGraph as SpeakerGraph
    from speakergraph.nn.amfn import AMFN as AMFN
    from speakergraph.nn.chunking import Chunking as Chunking
    from speakergraph.nn.graph_mfn import GraphMFN as GraphMFN
    from speakergraph.nn.lf_lstm import LFLSTM as LFLSTM
    from speakergraph.nn.memory_cell import GraphMemoryCell as GraphMemoryCell
    from speakergraph.nn.mfn import MFN as MFN
    from speakergraph.nn.pamfn import PAMFN as PAMFN
    from speakergraph.nn.sagmn import SaGMN as SaGMN
    from speakergraph.report.summary import summarise as summarise
    from speakergraph.speaker.eap import EAP as EAP
    from speakergraph.speaker.gmm import GMMUBM as GMMUBM
    from speakergraph.speaker.verifier import SpeakerVerifier as SpeakerVerifier
    from speakergraph.voice.diarisation import diarise as diarise

_MODULES = {
    "AMFN": "nn.amfn",
    "Chunking": "nn.chunking",
    "Corpus": "corpus.corpus",
    "EAP": "speaker.eap",
    "EmotionRecognizer": "emotion.recognizer",
    "GMMUBM": "speaker.gmm",
    "GraphLoader": "graph.loader",
    "GraphMFN": "nn.graph_mfn",
    "GraphMemoryCell": "nn.memory_cell",
    "InputError": "errors",
    "LFLSTM": "nn.lf_lstm",
    "MFN": "nn.mfn",
    "PAMFN": "nn.pamfn",
    "SaGMN": "nn.sagmn",
    "SpeakerGraph": "graph.transform",
    "SpeakerVerifier": "speaker.verifier",
    "UtteranceGraph": "graph.data",
    "corpus_from_arrays": "corpus.arrays",
    "diarise": "voice.diarisation",
    "load_corpus": "emotion.inputs",
    "summarise": "report.summary",
    "utterance_graph": "graph.build",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'speakergraph' has no attribute '{name}'")
    return getattr(import_module(f"speakergraph.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
