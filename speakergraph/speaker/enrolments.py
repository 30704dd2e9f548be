"""Enrolled speakers: one file each, so that a killed or concurrent write harms nobody else."""

import hashlib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock

from speakergraph.errors import InputError
from speakergraph.speaker.ensemble import Enrolment
from speakergraph.storage import damaged, load_tensors, read_settings, save_tensors, write_settings

KIND, VERSION = "enrolments", 1
LONGEST_NAME = 1000


def default_folder() -> Path:
    """Where the ready verifier keeps its enrolments: with the user's data, and never in the cache."""
    import platformdirs

    return platformdirs.user_data_path("speakergraph") / "enrolments"


def speaker_name(name: str) -> str:
    """A name as it is stored: no spaces at its ends, and one spelling of each accent."""
    name = unicodedata.normalize("NFC", str(name)).strip()
    if not 0 < len(name) <= LONGEST_NAME or any(unicodedata.category(letter) == "Cs" for letter in name):
        raise InputError(
            f"A speaker's name is UTF-8 text of 1 to {LONGEST_NAME:,} characters, not {name[:60]!r}."
        )
    return name


class EnrolmentStore:
    """Enrolments by name. Every read goes to the disk, so a removal by another process counts at once.

    Args:
        folder: Where they are kept, made on the first write. None keeps them in memory.
        system: The fingerprint of the system that they belong to.
    """

    def __init__(self, folder: Path | None, system: str) -> None:
        self.folder, self.system = folder, system
        self._in_memory: dict[str, Enrolment] = {}
        self._check()

    def _check(self) -> None:
        if self.folder is None or not self.folder.exists():
            return
        if self.folder.is_dir() and all(path.name.startswith(".") for path in self.folder.iterdir()):
            return
        if read_settings(self.folder, KIND, VERSION)["system"] != self.system:
            raise InputError(
                f"The enrolments in {self.folder} belong to another system. Use that one, or enrol again."
            )

    @staticmethod
    def _file(name: str) -> str:
        # A digest is a safe file name for any text, and keeps "Ann" and "ann" apart on any disk.
        return f"{hashlib.sha256(name.encode()).hexdigest()[:32]}.safetensors"

    def _read(self, path: Path) -> tuple[str, Enrolment]:
        arrays = load_tensors(path)
        name = arrays.pop("name").tobytes().decode() if "name" in arrays else ""
        if self._file(name) != path.name:
            raise damaged(path, "it is not the enrolment that its name stands for")
        return name, {key: torch.tensor(array) for key, array in arrays.items()}

    def get(self, name: str) -> Enrolment | None:
        if self.folder is None:
            return self._in_memory.get(name)
        path = self.folder / self._file(name)
        return self._read(path)[1] if path.exists() else None

    def all(self) -> dict[str, Enrolment]:
        """Every enrolment, in the order of the names."""
        if self.folder is None:
            return dict(sorted(self._in_memory.items()))
        found: dict[str, Enrolment] = {}
        for path in self.folder.glob("[0-9a-f]*.safetensors"):
            try:
                found.update([self._read(path)])
            except (InputError, FileNotFoundError):
                if path.exists():  # or else it has just been removed
                    raise
        return dict(sorted(found.items()))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other writers out while an enrolment is read, changed and put back."""
        if self.folder is None:
            yield
            return
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            self._check()
            for abandoned in self.folder.glob(".partial-*"):
                abandoned.unlink()
            if not (self.folder / f"{KIND}.json").exists():
                write_settings(self.folder, KIND, VERSION, {"system": self.system})
            yield

    def put(self, name: str, enrolment: Enrolment) -> None:
        if self.folder is None:
            self._in_memory[name] = enrolment
            return
        tensors = {**enrolment, "name": torch.tensor(list(name.encode()), dtype=torch.uint8)}
        save_tensors(self.folder / self._file(name), {key: tensor.numpy() for key, tensor in tensors.items()})

    def remove(self, name: str) -> bool:
        """Delete an enrolment, even a damaged one, and return whether there was one."""
        if self.folder is None:
            return self._in_memory.pop(name, None) is not None
        if not (self.folder / self._file(name)).exists():
            return False
        with self.writing():
            (self.folder / self._file(name)).unlink(missing_ok=True)
        return True
