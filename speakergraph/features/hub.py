"""Finding a pretrained model on disk, downloading it once if need be, and knowing exactly which it is."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from speakergraph.errors import InputError
from speakergraph.matmul import linear
from speakergraph.storage import file_digest

logger = logging.getLogger(__name__)

_SMALL_FILES = ("*.json", "*.txt", "*.model")
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
_INSTALL = "Install the extra speakergraph[pretrained] (in a clone: pip install '.[pretrained]')"


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained model's files.

    Attributes:
        name: The hub name, or the absolute folder.
        revision: The hub's commit, or a digest of the folder's files.
        config: The model's ``config.json``.
        alternative: What else the user can do if the model cannot be had, for messages.
    """

    name: str
    revision: str
    folder: Path
    config: dict[str, Any]
    alternative: str

    def tensors(self, wanted: str) -> dict[str, Tensor]:
        """The weights whose names match the pattern ``wanted``, as float32, keyed by its first group."""
        import safetensors

        tensors: dict[str, Tensor] = {}
        with self._loading():
            for path in _weight_files(self.folder):
                if path.suffix == ".bin":
                    stored = torch.load(path, "cpu", weights_only=True)
                    names, get = list(stored), stored.get
                else:
                    file = safetensors.safe_open(path, framework="pt")
                    names, get = file.keys(), file.get_tensor
                matches = filter(None, (re.fullmatch(wanted, name) for name in names))
                tensors |= {match[1]: get(match[0]).to(device(), torch.float32) for match in matches}
        return tensors

    def load(self, auto_class: str, **options: Any) -> Any:
        """Load a part, such as ``AutoTokenizer``, with transformers. The model's own code is never run."""
        try:
            import transformers
        except ImportError as error:
            raise InputError(f"{self.name} needs transformers. {_INSTALL}, or {self.alternative}.") from error
        hub_logging = transformers.utils.logging
        verbosity, bars = hub_logging.get_verbosity(), hub_logging.is_progress_bar_enabled()
        hub_logging.set_verbosity_error()  # it lists each unused weight of the model's head
        hub_logging.disable_progress_bar()
        try:
            with self._loading():
                loader = getattr(transformers, auto_class)
                return loader.from_pretrained(self.folder, trust_remote_code=False, **options)
        finally:
            hub_logging.set_verbosity(verbosity)
            if bars:
                hub_logging.enable_progress_bar()

    def model(self, auto_class: str = "AutoModel") -> Any:
        """The frozen float32 model, on :func:`device`, with its linear layers on the fastest back end."""
        model, report = self.load(auto_class, dtype=torch.float32, output_loading_info=True)
        # transformers fills in missing weights at random. These two take no part in the hidden states.
        if missing := sorted(
            key for key in report["missing_keys"] if not re.search("pooler|masked_spec", key)
        ):
            raise InputError(
                f"{self.name} lacks the weight {missing[0]}. Download it again, or {self.alternative}."
            )
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = _FastLinear
        return model.eval().requires_grad_(False).to(device())

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each weight format and model family has errors of its own
            raise InputError(
                f"{self.name} cannot be loaded from {self.folder} ({_first_line(error)}). "
                f"Download it again, or {self.alternative}."
            ) from error


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def find_checkpoint(name: str, revision: str | None, alternative: str) -> Checkpoint:
    """Find a model by folder or hub name. The network is used only if the model is not on disk.

    Args:
        name: A folder, or a name on the Hugging Face hub.
        revision: The :attr:`Checkpoint.revision` that the model must have, if any.
        alternative: What else the user can do if the model cannot be had.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
        files = [
            *_weight_files(folder),
            *sorted(path for files in _SMALL_FILES for path in folder.glob(files)),
        ]
        found = hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()
    elif re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        folder = _hub_folder(name, revision, alternative)
        found = folder.name
    else:
        raise InputError(f"The model folder {name} does not exist. Check the path, or {alternative}.")
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"{name} has no readable config.json. Give a transformers model, or {alternative}."
        ) from error
    if not _weight_files(folder):
        raise InputError(f"{name} has no model.safetensors. Give a transformers model, or {alternative}.")
    if revision not in (None, found):
        raise InputError(
            f"{name} is not the model that these features were made with. Restore it, or train again."
        )
    return Checkpoint(name, found, folder, config, alternative)


def _weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _hub_folder(name: str, revision: str | None, alternative: str) -> Path:
    try:
        import huggingface_hub
    except ImportError as error:
        raise InputError(f"{name} is a pretrained model. {_INSTALL}, or {alternative}.") from error
    try:
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(config, str) and _is_whole(Path(config).parent):
            return Path(config).parent
        logger.info("Downloading %s. This is needed once.", name)
        # The weights come last, so having them means that the download was finished.
        for patterns in (list(_SMALL_FILES), *([pattern] for pattern in _WEIGHTS)):
            folder = huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]
            )
            if patterns[0] in _WEIGHTS and _is_whole(Path(folder)):
                break
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise InputError(
            f"{name} is not on this machine, and could not be downloaded ({_first_line(error)}). "
            "Check the name and "
            f"the network, give a folder that holds the model, or {alternative}. "
            "The pretrained extra must be installed too."
        ) from error
    return Path(folder)


def _is_whole(folder: Path) -> bool:
    files = _weight_files(folder)
    shards = re.search(r"-of-(\d+)", files[0].name) if files else None
    return len(files) == (int(shards[1]) if shards else 1)


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
