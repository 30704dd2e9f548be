"""Finding a pretrained model on disk, downloading it once if need be, and knowing exactly which it is."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from speakergraph.devices import choose_device
from speakergraph.downloads import UnavailableError, is_offline
from speakergraph.errors import InputError
from speakergraph.matmul import linear
from speakergraph.storage import file_digest

logger = logging.getLogger(__name__)

# Each default model's commit on the hub, and the SHA-256 of its weights.
PINNED = {
    "openai/whisper-base": (
        "e37978b90ca9030d5170a5c07aadb050351a65bb",
        "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b",
    ),
    "intfloat/e5-small-v2": (
        "ffb93f3bd4047442299a41ebb6fa998a38507c52",
        "45bfa60070649aae2244fbc9d508537779b93b6f353c17b0f95ceccb1c5116c1",
    ),
}
_PINNED_CONTENT = dict(PINNED.values())
_SMALL_FILES = ("*.json", "*.txt", "*.model")
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
_INSTALL = "Install the extra speakergraph[pretrained] (in a clone: pip install '.[pretrained]')"


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained model's files.

    Attributes:
        name: The hub name, or the absolute folder.
        revision: The hub's commit, or a digest of the folder's files.
        content: A digest of the weights, which is the same wherever they lie.
        config: The model's ``config.json``.
        alternative: What else the user can do if the model cannot be had, for messages.
    """

    name: str
    revision: str
    content: str
    folder: Path
    config: dict[str, Any]
    alternative: str
    device: torch.device

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "content": self.content}

    @property
    def published_name(self) -> str:
        """The hub name of a default model, even in a folder; or else the last part of :attr:`name`."""
        return next((name for name in PINNED if PINNED[name][1] == self.content), Path(self.name).name)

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
                tensors |= {match[1]: get(match[0]).to(self.device, torch.float32) for match in matches}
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
        """The frozen float32 model, with its linear layers on the fastest back end."""
        model, report = self.load(auto_class, dtype=torch.float32, output_loading_info=True)
        # transformers fills in missing weights at random. These take no part in the states that are read.
        if missing := sorted(
            key for key in report["missing_keys"] if not re.search(r"pooler|masked_spec|^decoder\.", key)
        ):
            raise InputError(
                f"{self.name} lacks the weight {missing[0]}. Download it again, or {self.alternative}."
            )
        for name, module in list(model.named_modules()):
            if type(module) is nn.Linear:
                fast = _FastLinear(module.in_features, module.out_features, device="meta")
                fast.weight, fast.bias = module.weight, module.bias
                model.set_submodule(name, fast)
        return model.eval().requires_grad_(False).to(self.device)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each weight format and model family has errors of its own
            raise InputError(
                f"{self.name} cannot be loaded from {self.folder} ({_cause(error)}). "
                f"Download it again, or {self.alternative}."
            ) from error


class _FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def same_model(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two :attr:`Checkpoint.settings` are of the same weights. Format 1 recorded no ``content``."""
    contents = [each.get("content") or _PINNED_CONTENT.get(each["revision"]) for each in (one, other)]
    return contents[0] == contents[1] if all(contents) else one["revision"] == other["revision"]


def find_checkpoint(
    name: str, revision: str | None, alternative: str, content: str | None = None, device: str | None = None
) -> Checkpoint:
    """Find a model by folder or hub name. The network is used only if the model is not on disk.

    Args:
        name: A folder, or a name on the Hugging Face hub.
        revision: The :attr:`Checkpoint.revision` of the model that is wanted, if any; and its ``content``.
        alternative: What else the user can do if the model cannot be had.
        device: Where its weights are to go. By default a GPU if there is one.
    """
    folder, commit = Path(name).expanduser(), None
    if folder.is_dir():
        name = str(folder.resolve())
    elif re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        asked = revision if revision and len(revision) == 40 else PINNED.get(name, [None])[0]
        folder = _hub_folder(name, asked, alternative)
        commit = folder.name
    else:
        raise InputError(f"The model folder {name} does not exist. Check the path, or {alternative}.")
    if not (config := _config(folder)) or not _weight_files(folder):
        lacking = "model.safetensors" if config else "readable config.json"
        raise InputError(f"{name} has no {lacking}. Give a transformers model, or {alternative}.")
    weights = _PINNED_CONTENT.get(commit or "") or "".join(map(file_digest, _weight_files(folder)))
    others = sorted(path for files in _SMALL_FILES for path in folder.glob(files))
    checkpoint = Checkpoint(
        name,
        commit or hashlib.sha256((weights + "".join(map(file_digest, others))).encode()).hexdigest(),
        weights if len(weights) == 64 else hashlib.sha256(weights.encode()).hexdigest(),
        folder,
        config,
        alternative,
        choose_device(device),
    )
    is_snapshot = content is None and folder.name == revision
    if (
        revision
        and not is_snapshot
        and not same_model(checkpoint.settings, {"revision": revision, "content": content})
    ):
        raise InputError(
            f"{name} is not the model that these features were made with. Restore it, or train again."
        )
    return checkpoint


def _config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _hub_folder(name: str, commit: str | None, alternative: str) -> Path:
    try:
        import huggingface_hub.constants
    except ImportError as error:
        raise UnavailableError(f"{name} is a pretrained model. {_INSTALL}, or {alternative}.") from error
    repository = Path(huggingface_hub.constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    main = repository / "refs" / "main"  # a download by commit leaves none
    for folder in sorted(
        repository.glob(f"snapshots/{commit or (main.read_text() if main.is_file() else '*')}")
    ):
        if _has_weights(folder) and _has_companions(folder):
            return folder
    try:
        if is_offline():  # the client would hand back whatever part of the model it has
            raise ConnectionError("HF_HUB_OFFLINE stops downloads")
        logger.info("Downloading %s. This is needed once.", name)
        for patterns in (list(_SMALL_FILES), *([pattern] for pattern in _WEIGHTS)):
            options: Any = {"allow_patterns": patterns, "ignore_patterns": ["*/*"]}
            folder = Path(huggingface_hub.snapshot_download(name, revision=commit, **options))
            if _has_weights(folder):
                break
        if not _has_companions(folder):
            huggingface_hub.model_info(name)  # raises if the reason is that the hub is out of reach
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise UnavailableError(
            f"{name} is not whole on this machine, and could not be downloaded ({_cause(error)}). "
            f"Check the name and the network, give a folder that holds the model, or {alternative}."
        ) from error
    return folder


def _has_weights(folder: Path) -> bool:
    files = _weight_files(folder)
    shards = re.search(r"-of-(\d+)", files[0].name) if files else None
    return len(files) == (int(shards[1]) if shards else 1)


def _has_companions(folder: Path) -> bool:
    """Whether the files are there that say how to prepare the model's input."""
    if not (config := _config(folder)) or config.get("model_type") == "whisper":
        return bool(config)
    needed = ["*processor_config.json"] if "conv_dim" in config else ["tokenizer.json", "vocab.*", "*.model"]
    return any(any(folder.glob(pattern)) for pattern in needed)


def _cause(error: Exception) -> str:
    """A library's message, long enough to hold a gated model's advice to log in."""
    return " ".join((str(error).strip() or type(error).__name__).split())[:800]
