"""A live conversation, one utterance at a time."""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from speakergraph.audio.checks import check_span, duration
from speakergraph.audio.clip import Audio, as_clip
from speakergraph.audio.decoding import decode
from speakergraph.corpus.pooling import pool_steps
from speakergraph.emotion.graphs import uses_voices
from speakergraph.errors import InputError, refuse
from speakergraph.features.encoding import AudioEncoder, Encoding, speech_margin
from speakergraph.features.extraction import voice_matrix
from speakergraph.features.front_ends import make_audio_encoder, make_text_encoder
from speakergraph.features.transcription import choose_transcriber
from speakergraph.graph.build import unconnected_graph
from speakergraph.graph.data import UtteranceGraph, first_rows
from speakergraph.graph.edges import connect
from speakergraph.nn.utterance_model import Kept
from speakergraph.voice.campplus_encoder import is_campplus
from speakergraph.voice.clustering import find_speakers
from speakergraph.voice.encoders import default_encoder

if TYPE_CHECKING:
    from speakergraph.emotion.recognizer import EmotionRecognizer

MEMORY = 1000


@dataclass(eq=False)
class _Utterance:
    """What later utterances need of one: neither its audio nor its words."""

    speaker: str
    is_named: bool
    voice: np.ndarray | None
    steps: int
    fingerprint: float
    kept: Sequence[Kept] = ()


class Session:
    """Answers for each utterance as ``predict`` would for the last of all so far. Nothing goes to disk.

    Get one from :meth:`EmotionRecognizer.session`. It serves one conversation, from one thread.

    Args:
        memory: How many of the latest utterances are heard, the newest included. Each takes about 8 kB.
        audio_encoder: As for :func:`~speakergraph.load_corpus`; so are the rest.
    """

    def __init__(
        self,
        recognizer: "EmotionRecognizer",
        front_end: Mapping[str, Any],
        voice_encoder: Callable[[], AudioEncoder | None],
        memory: int,
        *,
        audio_encoder: str | AudioEncoder | None = None,
        text_encoder: str | None = None,
        transcribe: bool = False,
        transcriber: str | None = None,
        language: str | None = None,
    ) -> None:
        if not isinstance(memory, int) or memory < 1:
            raise InputError(f"`memory` counts utterances, so it must be 1 or more, but is {memory!r}.")
        if "audio" not in front_end or "mosei" in front_end:
            raise InputError("A session takes audio, which this run was not trained on. Use predict.")
        self._recognizer, self._own_voice_encoder = recognizer, voice_encoder
        self._device = device = str(recognizer.device)
        self._margin, self._widths = speech_margin(front_end), recognizer.network_.standardize.widths
        self._audio = make_audio_encoder(audio_encoder, front_end["audio"], device)
        self._text = (
            make_text_encoder(text_encoder, front_end["text"], device) if "text" in front_end else None
        )
        recorded = front_end.get("transcriber")
        transcribes = transcribe or transcriber or language or recorded
        self._transcriber = (
            choose_transcriber(transcriber, language, recorded, device) if transcribes else None
        )
        # Whether one speaker's answers can depend on another's utterances, or on any voice.
        self._hears_everyone = uses_voices(pd.Series(["one", "another"]), recognizer.settings, alone=False)
        self._heard: deque[_Utterance] = deque(maxlen=memory - 1)
        self._has_forgotten = False

    def __len__(self) -> int:
        """How many utterances the next will hear."""
        return len(self._heard)

    @cached_property
    def _voice(self) -> AudioEncoder:
        return self._own_voice_encoder() or default_encoder(self._device)

    def add(self, audio: Audio, speaker: object = None, text: str | None = None) -> pd.Series:
        """Hear an utterance, and return its row as ``predict`` gives it, with any ``note``.

        Args:
            audio: ``(samples, rate)``, or a file.
            speaker: Who says it. By default they are found among the unnamed voices so far.
            text: Its words, for a run that reads them.
        """
        clip, name = as_clip(audio, "the utterance"), "" if speaker is None else str(speaker)
        if not clip.waveform:  # a file's features would be cached
            check_span(clip, duration(clip))
            clip = as_clip(decode(clip))
        needs_voice = self._hears_everyone or not name
        encoding = Encoding([clip], [self._audio, *([self._voice] if needs_voice else [])], self._margin)
        [(arrays, note)] = encoding
        refuse(list(encoding.faults.values()))
        if self._transcriber and not text:
            text = self._transcriber([decode(clip)])[0].tobytes().decode()
        frames = {"audio": arrays[0]} if arrays else {}
        if self._text and text and text.strip():
            frames["text"] = next(self._text.stream([text.strip()]))
        probabilities = np.full((1, len(self._recognizer.emotions_)), np.nan, np.float32)
        if frames:
            voice = arrays[-1] if arrays and needs_voice else None
            name, probabilities = self._listen(self._node(frames), name, voice)
        row = {"speaker": name} | ({"text": text} if self._transcriber else {})
        row |= {column: values[0] for column, values in self._recognizer.columns(probabilities).items()}
        note = note or ", ".join(f"no {modality}" for modality in self._widths if modality not in frames)
        return pd.Series(row | ({"note": note} if note else {}))

    def _node(self, frames: dict[str, np.ndarray]) -> UtteranceGraph:
        steps = len(next(iter(frames.values())))
        x = {
            name: torch.tensor(pool_steps(frames[name], steps))
            if name in frames
            else torch.zeros(steps, width)
            for name, width in self._widths.items()
        }
        node = unconnected_graph(x, torch.tensor([0]), torch.tensor([steps]))
        node.present = torch.tensor([[name in frames for name in x]])
        return node.set_edges(torch.zeros(2, 0, dtype=torch.long), torch.zeros(0))

    def _listen(self, node: UtteranceGraph, name: str, voice: np.ndarray | None) -> tuple[str, np.ndarray]:
        new = _Utterance(name, bool(name), voice, int(node.lengths), float(node.fingerprint))
        utterances = [*self._heard, new]
        if not name and voice is not None:
            self._name_voices(utterances)
        if not self._hears_everyone:
            utterances = [each for each in utterances if _identity(each) == _identity(new)]
        graph, nodes = self._graph(utterances)
        node.embedding = graph.embedding[-1:] if "embedding" in graph else None
        network = self._recognizer.network_
        reading, new.kept = network.read_next(node, graph, [utterances[row].kept for row in nodes[:-1]])
        self._has_forgotten |= len(self._heard) == self._heard.maxlen
        self._heard.append(new)
        return new.speaker, self._recognizer.probabilities_of(reading)

    def _name_voices(self, utterances: list[_Utterance]) -> None:
        """Group all the unnamed utterances afresh, since the newest may show two groups to be one speaker."""
        unnamed = [each for each in utterances if not each.is_named and each.voice is not None]
        voices = np.array([each.voice for each in unnamed])
        groups = pd.factorize(find_speakers(voices, is_campplus(self._voice.settings)))[0].tolist()
        taken = {each.speaker for each in utterances if each.is_named or self._has_forgotten}
        free = (name for number in count(1) if (name := f"voice {number}") not in taken)
        names: dict[int, str] = {}
        if self._has_forgotten:  # the order of appearance is lost, so each group keeps its commonest name
            earlier = zip(groups, (each.speaker for each in unnamed[:-1]), strict=False)
            for (group, name), _ in Counter(earlier).most_common():
                if group not in names and name not in names.values():
                    names[group] = name
        for group, each in zip(groups, unnamed, strict=True):
            each.speaker = names[group] = names.get(group) or next(free)

    def _graph(self, utterances: list[_Utterance]) -> tuple[UtteranceGraph, list[int]]:
        """The part of ``predict``'s graph that the last utterance hears, and which utterances are in it."""
        settings, numbers = self._recognizer.settings, dict[object, int]()
        speaker = torch.tensor([numbers.setdefault(_identity(each), len(numbers)) for each in utterances])
        voices = {row: each.voice for row, each in enumerate(utterances) if each.voice is not None}
        voice = voice_matrix(voices, len(utterances)) if self._hears_everyone else None
        whole = UtteranceGraph(
            lengths=torch.tensor([each.steps for each in utterances]),
            fingerprint=torch.tensor([each.fingerprint for each in utterances], dtype=torch.float64),
        )
        embedding = None if voice is None else torch.from_numpy(voice)
        connect(whole, speaker, embedding, settings.k, settings.between_speakers)
        is_heard = whole.edge_index[1] == len(utterances) - 1
        edges, is_dense = (
            whole.edge_index[:, is_heard],
            settings.layers.get("adjacency", "sparse") != "sparse",
        )
        everyone = torch.arange(len(utterances))
        nodes = everyone if is_dense else torch.cat([edges[0], everyone[-1:]]).unique()
        lengths = whole.lengths[nodes]
        graph = UtteranceGraph(x={}, start=first_rows(lengths), lengths=lengths, speaker=whole.speaker[nodes])
        graph.embedding = None if embedding is None else whole.embedding[nodes]
        return graph.set_edges(torch.searchsorted(nodes, edges), whole.similarity[is_heard]), nodes.tolist()


def _identity(utterance: _Utterance) -> object:
    """The same for all of a speaker's utterances. One with neither a name nor a voice stands alone."""
    return (utterance.speaker, utterance.is_named) if utterance.speaker else utterance
