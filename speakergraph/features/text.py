"""A frozen pretrained text model as the front end for transcripts."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from speakergraph.errors import InputError
from speakergraph.features.cache import FeatureCache
from speakergraph.features.hub import find_checkpoint

logger = logging.getLogger(__name__)

DEFAULT_TEXT_MODEL = "intfloat/e5-small-v2"
DEFAULT_DEPTH = 2 / 3  # the last layers serve the model's own task, and say less about emotion
_DEPTH_KEYS = ("encoder_layers", "num_hidden_layers", "n_layers", "num_layers", "n_layer")
_TEXTS_AT_ONCE = 1024  # enough to sort into batches with next to no padding
_TOKENS_AT_ONCE = 1536
_LONGEST = 512
_WITHOUT_FINAL_NORM = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")
E5_PREFIX = "query: "


class TextEncoder:
    """One layer's state for each token, the model's start and end marks included.

    A text's features do not depend on the other texts, and are cached. One that is longer than the model
    takes is encoded in parts. The weights are read on first use.

    Args:
        name: A transformers model, by hub name or folder.
        layer: Counted from 1. By default, two thirds of the way up. The layers above it are not run.
        revision: The exact model to insist on, as recorded in :attr:`settings`; so is ``content``.
        prefix: Put before each text; its own tokens give no steps. By default what e5 models ask for.
        final_norm: Whether a model's final norm, if it has one, is applied to ``layer``.
        device: By default a GPU if there is one.
    """

    def __init__(
        self,
        name: str = DEFAULT_TEXT_MODEL,
        layer: int | None = None,
        revision: str | None = None,
        content: str | None = None,
        prefix: str | None = None,
        final_norm: bool = False,
        device: str | None = None,
    ) -> None:
        self._checkpoint = find_checkpoint(
            name, revision, "remove the text column to do without transcripts", content, device
        )
        config = self._checkpoint.config
        self._depth = next((config[key] for key in _DEPTH_KEYS if key in config), 0)
        self.layer = round(DEFAULT_DEPTH * self._depth) if layer is None else layer
        if not 1 <= self.layer <= self._depth:
            raise InputError(
                f"{name} has no layer {self.layer}: its config.json gives {self._depth}. Name a text model."
            )
        is_e5 = re.search(r"(?i)\be5\b", self._checkpoint.published_name)
        self.prefix = (E5_PREFIX if is_e5 else "") if prefix is None else prefix
        self.final_norm = final_norm
        self._cache = FeatureCache({"text": self.settings})

    @property
    def settings(self) -> dict[str, Any]:
        return {
            **self._checkpoint.settings,
            "layer": self.layer,
            "prefix": self.prefix,
            "final_norm": self.final_norm,
        }

    def __call__(self, texts: Sequence[str]) -> list[np.ndarray]:
        """``[tokens, width]`` for each text."""
        return list(self.stream(texts))

    def stream(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """Like calling the encoder, in bounded memory."""
        if (new := sum(not self._cache.has(text) for text in set(texts))) > _TEXTS_AT_ONCE:
            logger.info("Encoding %d transcripts with %s.", new, self._checkpoint.name)
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            chunk = texts[first : first + _TEXTS_AT_ONCE]
            states: dict[str, Any] = {
                text: (self._cache.get(text) or {}).get("features") for text in dict.fromkeys(chunk)
            }
            if wanted := [text for text, state in states.items() if state is None]:
                for text, state in zip(wanted, self._encode(wanted), strict=True):
                    states[text] = state
                    self._cache.put(text, {"features": state})
            if first + len(chunk) == len(texts):
                self._cache.settle()
            yield from (states[text] for text in chunk)

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        model = self._checkpoint.model()
        if model.main_input_name != "input_ids":
            raise InputError(f"{self._checkpoint.name} does not read text. Give `text_encoder` a text model.")
        tokenizer = self._checkpoint.load("AutoTokenizer")
        if len(tokenizer) <= len(
            tokenizer.all_special_ids
        ):  # what transformers makes up when the files are absent
            raise InputError(
                f"{self._checkpoint.name} has no vocabulary. Put the tokenizer's files beside the model."
            )
        encoder = model.get_encoder() if hasattr(model, "decoder") and hasattr(model, "encoder") else model
        # transformers gives the last layer that runs the final norm, so one more must run.
        kept = self.layer + (not self.final_norm and model.config.model_type not in _WITHOUT_FINAL_NORM)
        for module in encoder.modules():
            if isinstance(module, torch.nn.ModuleList) and len(module) == self._depth:
                del module[kept:]
                break
        return tokenizer, encoder

    def _encode(self, texts: list[str]) -> list[np.ndarray]:
        tokenizer, model = self._parts
        positions = getattr(model.config, "max_position_embeddings", _LONGEST)
        longest = min(tokenizer.model_max_length, positions if positions > 0 else _LONGEST, _LONGEST)
        tokens = tokenizer(
            [self.prefix + text for text in texts],
            truncation=True,
            max_length=longest,
            return_overflowing_tokens=True,
        )
        pieces = [torch.tensor(ids) for ids in tokens["input_ids"]]
        order = sorted(range(len(pieces)), key=lambda piece: -len(pieces[piece]))
        states = {}
        while order:
            size = max(1, _TOKENS_AT_ONCE // len(pieces[order[0]]))
            batch, order = order[:size], order[size:]
            ids = torch.nn.utils.rnn.pad_sequence([pieces[piece] for piece in batch], batch_first=True)
            mask = torch.arange(ids.shape[1]) < torch.tensor([len(pieces[piece]) for piece in batch])[:, None]
            with torch.inference_mode():
                output = model(
                    input_ids=ids.to(model.device),
                    attention_mask=mask.long().to(model.device),
                    output_hidden_states=True,
                )
            for piece, state in zip(batch, output.hidden_states[self.layer].cpu().numpy(), strict=True):
                states[piece] = state[: len(pieces[piece])]
        joined: list[list[np.ndarray]] = [[] for _ in texts]
        for piece, text in enumerate(tokens["overflow_to_sample_mapping"]):
            joined[text].append(states[piece])
        marks = tokenizer(self.prefix.strip(), return_special_tokens_mask=True)["special_tokens_mask"]
        return [
            np.delete(np.concatenate(parts), np.flatnonzero(np.equal(marks, 0)), axis=0) for parts in joined
        ]
