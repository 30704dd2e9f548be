"""Whisper's words for each row."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from speakergraph.audio.clip import SAMPLE_RATE
from speakergraph.audio.detection import find_speech
from speakergraph.audio.level import levelled
from speakergraph.audio.pauses import segments
from speakergraph.corpus.manifest import Manifest
from speakergraph.errors import InputError, some
from speakergraph.features.encoding import Encoding
from speakergraph.features.hub import find_checkpoint
from speakergraph.features.pretrained import DEFAULT_AUDIO_MODEL
from speakergraph.features.whisper import WhisperLayers
from speakergraph.features.whisper_decoder import WhisperDecoder

WINDOW_SECONDS = 30
# Whisper learnt from windows of 30 s, but does as well on any that ends in enough silence.
_SILENCE_SECONDS, _WINDOW_UNIT_SECONDS = 8, 5
_SECONDS_AT_ONCE = 240
_SPARE_TOKENS, _TOKENS_A_SECOND, _MOST_TOKENS = 16, 16, 440  # more than that is a loop, and not speech
_LEVEL = 0.1
_GENERATION, _TOKENIZER = "generation_config.json", "tokenizer.json"


class Transcriber:
    """An audio encoder that gives each clip's words as UTF-8 bytes, and none for a clip with no speech.

    Args:
        name: A Whisper model, by hub name or folder.
        language: A code such as ``en``. By default it is found for each clip.
        revision: The exact model to insist on, as recorded in :attr:`settings`; so is ``content``.
        device: By default a GPU if there is one.
    """

    def __init__(
        self,
        name: str = DEFAULT_AUDIO_MODEL,
        language: str | None = None,
        revision: str | None = None,
        content: str | None = None,
        device: str | None = None,
    ) -> None:
        self._checkpoint = find_checkpoint(name, revision, "leave out `transcribe`", content, device)
        folder = self._checkpoint.folder
        if self._checkpoint.config.get("model_type") != "whisper" or not all(
            (folder / file).is_file() for file in (_GENERATION, _TOKENIZER)
        ):
            raise InputError(
                f"{name} is not a Whisper model with its {_GENERATION} and {_TOKENIZER}. "
                f"Give `transcriber` a whole one, such as {DEFAULT_AUDIO_MODEL}."
            )
        self._config = json.loads((folder / _GENERATION).read_bytes())
        self.language, self._languages = language, self._config.get("lang_to_id", {})
        if language and f"<|{language}|>" not in (self._languages or ["<|en|>"]):
            known = [token[2:-2] for token in self._languages] or ["en"]
            raise InputError(f"{name} knows no `language` {language!r}. Give one of {some(known, 100)}.")

    @property
    def settings(self) -> dict[str, Any]:
        return {**self._checkpoint.settings, "language": self.language}

    @cached_property
    def _loaded(self) -> tuple[WhisperLayers, WhisperDecoder, Any]:
        from tokenizers import Tokenizer

        checkpoint = self._checkpoint
        encoder = WhisperLayers(checkpoint, [checkpoint.config["encoder_layers"]], masked=False)
        return encoder, WhisperDecoder(checkpoint), Tokenizer.from_file(str(checkpoint.folder / _TOKENIZER))

    def __call__(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        parts = [_parts(clip) if span else [] for clip, span in zip(clips, find_speech(clips), strict=True)]
        words = iter(self._words([part for clip in parts for part in clip]))
        texts = (" ".join(filter(None, [next(words) for _ in clip])) for clip in parts)
        return [np.array(list(text.encode()), np.uint8) for text in texts]

    def _words(self, clips: list[np.ndarray]) -> list[str]:
        """A clip's window depends on that clip alone, so its words do not depend on the batch."""
        rows_of, words = defaultdict(list), [""] * len(clips)
        for row, clip in enumerate(clips):
            units = math.ceil((len(clip) / SAMPLE_RATE + _SILENCE_SECONDS) / _WINDOW_UNIT_SECONDS)
            rows_of[min(units * _WINDOW_UNIT_SECONDS, WINDOW_SECONDS)].append(row)
        for seconds in range(_WINDOW_UNIT_SECONDS, WINDOW_SECONDS + 1, _WINDOW_UNIT_SECONDS):
            rows, size = rows_of[seconds], _SECONDS_AT_ONCE // seconds
            for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
                for row, text in zip(
                    batch, self._decode([clips[row] for row in batch], seconds), strict=True
                ):
                    if text is None and seconds < WINDOW_SECONDS:
                        rows_of[WINDOW_SECONDS].append(row)
                    words[row] = text or ""
        return words

    @torch.inference_mode()
    def _decode(self, clips: list[np.ndarray], seconds: int) -> list[str | None]:
        """Decode greedily in windows of ``seconds``. A clip on which the model never stops gets None."""
        (encoder, decoder, tokenizer), config = self._loaded, self._config
        windows = (np.pad(levelled(clip, _LEVEL), (0, seconds * SAMPLE_RATE - len(clip))) for clip in clips)
        step = decoder.start(torch.cat([encoder([window])[0] for window in windows]))
        everyone = torch.ones(len(clips), dtype=torch.long, device=self._checkpoint.device)
        states = step(everyone * config["decoder_start_token_id"])
        if self._languages:
            names = [f"<|{self.language}|>"] if self.language else self._languages
            choices = everyone.new_tensor([self._languages[name] for name in names])
            step(choices[decoder.logits(states, choices).argmax(1)])
            step(everyone * config["task_to_id"]["transcribe"])
        end, tokens = config["eos_token_id"], everyone * config["no_timestamps_token_id"]
        limits = [min(_SPARE_TOKENS + len(c) * _TOKENS_A_SECOND // SAMPLE_RATE, _MOST_TOKENS) for c in clips]
        said: list[list[int]] = [[] for _ in clips]
        for place in range(max(limits)):
            logits = decoder.logits(step(tokens), slice(end + 1))  # the tokens above the end are all special
            banned = config["suppress_tokens"] + config["begin_suppress_tokens"] * (place == 0)
            logits[:, [token for token in banned if token <= end]] = -math.inf
            tokens = logits.argmax(1)
            for row, token in zip(said, tokens.tolist(), strict=True):
                row.append(token)
            if all(end in row or len(row) >= limit for row, limit in zip(said, limits, strict=True)):
                break
        return [
            tokenizer.decode(row[: row.index(end)]).strip() if end in row[:limit] else None
            for row, limit in zip(said, limits, strict=True)
        ]


def _parts(clip: np.ndarray) -> list[np.ndarray]:
    if len(clip) <= WINDOW_SECONDS * SAMPLE_RATE:
        return [clip]
    return [clip[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] for start, end in segments([clip])]


def choose_transcriber(
    name: str | None, language: str | None, recorded: Mapping[str, Any] | None, device: str | None
) -> Transcriber:
    """The model that the user named, or else the one that a run ``recorded``, or else the default."""
    settings = {**(recorded or {}), **({"name": name, "revision": None, "content": None} if name else {})}
    return Transcriber(**settings | ({"language": language} if language else {}), device=device)


def transcribed(manifest: Manifest, transcriber: Transcriber) -> Manifest:
    """Give words to each row that has audio and no text. A file's faults are left for extraction to name."""
    if not any(manifest.clips):
        raise InputError(f"{manifest.source} has no audio to transcribe. Leave out `transcribe`.")
    clips = {row: clip for row, clip in enumerate(manifest.clips) if clip and not manifest.texts[row]}
    texts = list(manifest.texts)
    for row, encoded in zip(clips, Encoding(list(clips.values()), [transcriber]), strict=True):
        texts[row] = encoded.arrays[0].tobytes().decode() if encoded.arrays else ""
    return with_texts(manifest, texts)


def with_texts(manifest: Manifest, texts: list[str]) -> Manifest:
    """The manifest with these transcripts, which results are to show."""
    identifying = list(dict.fromkeys([*manifest.identifying, "text"]))
    return replace(manifest, texts=texts, table=manifest.table.assign(text=texts), identifying=identifying)
