"""A table of utterances with their ragged features, and its stored form."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd

from speakergraph import storage
from speakergraph.audio.clip import Clip
from speakergraph.corpus.pooling import pool_steps
from speakergraph.errors import InputError
from speakergraph.limits import MAX_STEPS, MAX_WIDTH
from speakergraph.storage import StrPath

KIND, VERSION = "corpus", 2
_NPY_HEADER_BYTES = 128  # numpy pads the header so that the first axis can grow in place


@dataclass(eq=False, repr=False)
class Corpus:
    """N utterances, one for each row of the input, in its order.

    Attributes:
        table: Always has the text columns ``id``, ``speaker`` (empty: unknown), ``split`` (train, valid,
            test, none, or empty: not given) and ``note`` (what the row lacks). A corpus made from audio
            also has ``clip``, the absolute path, with ``start``, ``end`` and ``channel`` where they were
            given. Any other column of floats is a rating.
        features: Modality to ``[all steps, width]``. An utterance has one step count in all modalities.
        start: ``[N]``, each utterance's first row in ``features``.
        lengths: ``[N]`` steps. It is 0 where the row has nothing usable.
        present: Modality to ``[N]`` booleans. The steps of an absent modality are zeros.
        identifying: The columns of ``table`` that predictions repeat.
        emotions: The names of the C emotions, or ratings.
        y: ``[N]`` class numbers (-1: unlabelled), or ``[N, C]`` of 0 and 1 (NaN: unlabelled), or None.
        rated: Whether ``y`` holds ratings instead: ``[N, C]`` of any numbers (NaN: missing).
        voice: ``[N, d]`` voice embeddings (a zero row: unknown), or None.
        front_end: The settings that made the features, as JSON.
        source: Where the corpus came from, for messages.
    """

    table: pd.DataFrame
    features: dict[str, np.ndarray]
    start: np.ndarray
    lengths: np.ndarray
    present: dict[str, np.ndarray]
    identifying: list[str] = field(default_factory=lambda: ["id"])
    emotions: list[str] = field(default_factory=list)
    y: np.ndarray | None = None
    voice: np.ndarray | None = None
    front_end: dict[str, Any] = field(default_factory=dict)
    source: str = "the corpus"
    rated: bool = False

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        kind = "ratings" if self.rated else "emotions"
        return f"Corpus({len(self)} utterances, widths={self.widths}, {kind}={self.emotions})"

    @property
    def widths(self) -> dict[str, int]:
        return {name: steps.shape[1] for name, steps in self.features.items()}

    @property
    def labelled(self) -> np.ndarray:
        """``[N]``, whether each row has a label."""
        if self.y is None:
            return np.zeros(len(self), bool)
        return self.y >= 0 if self.y.ndim == 1 else np.asarray(~np.isnan(self.y).all(axis=1))

    @property
    def multi_label(self) -> bool:
        """Whether a row may show several emotions at once."""
        return self.y is not None and self.y.ndim == 2 and not self.rated

    def steps(self, modality: str, row: int) -> np.ndarray:
        """A view of one utterance's ``[steps, width]`` features."""
        return self.features[modality][self.start[row] : self.start[row] + self.lengths[row]]

    def modalities(self, row: int) -> dict[str, np.ndarray]:
        """The :meth:`steps` of each modality that one utterance has."""
        return {name: self.steps(name, row) for name, has in self.present.items() if has[row]}

    def clips(self) -> list[Clip | None]:
        """The audio that each row was made from, or None where it had none."""
        columns = self.table.reindex(columns=["clip", "start", "end", "channel"]).astype(object)
        return [
            Clip(Path(path), start, end, channel=channel) if path else None
            for path, start, end, channel in columns.where(columns.notna(), None).to_numpy()
        ]

    def select(self, rows: Any) -> "Corpus":
        """The rows that positions, a mask or a slice pick. The features are shared, not copied."""
        rows = np.arange(len(self))[rows]
        return replace(
            self,
            table=self.table.iloc[rows].reset_index(drop=True),
            start=self.start[rows],
            lengths=self.lengths[rows],
            present={name: present[rows] for name, present in self.present.items()},
            y=None if self.y is None else self.y[rows],
            voice=None if self.voice is None else self.voice[rows],
        )

    def save(self, folder: StrPath) -> None:
        """Write the corpus to a new ``folder``, atomically."""
        dtype = np.result_type(np.float16, *(steps.dtype for steps in self.features.values()))
        with CorpusWriter(folder, self.widths, dtype=dtype, source=self.source) as writer:
            for row in range(len(self)):
                writer.add(self.modalities(row))
            writer.finish(
                self.table,
                identifying=self.identifying,
                emotions=self.emotions,
                y=self.y,
                rated=self.rated,
                voice=self.voice,
                front_end=self.front_end,
            )

    @classmethod
    def open(cls, folder: StrPath) -> "Corpus":
        """Check a stored corpus against its checksums, and map its features into memory."""
        settings = storage.read_settings(folder, KIND, VERSION)
        rows = storage.load_tensors(Path(folder) / "rows.safetensors")
        features = {}
        for number, (name, checksum) in enumerate(settings["modalities"]):
            path = Path(folder) / f"features-{number}.npy"
            if not path.is_file():
                raise storage.damaged(folder, f"{path.name} is missing")
            with path.open("rb") as file:
                if _checksum(file) != checksum:
                    raise storage.damaged(path, "its checksum does not match")
                features[name] = _map(file)
        table = pd.DataFrame(settings["table"])
        integers = {"channel": "Int64"} if "channel" in table else {}
        if len(table) != len(rows["lengths"]):
            raise storage.damaged(folder, "its files come from different corpora")
        return cls(
            table=table.astype(dict.fromkeys(settings["float_columns"], float) | integers),
            features=features,
            start=np.cumsum(rows["lengths"]) - rows["lengths"],
            lengths=rows["lengths"],
            present=dict(zip(features, rows["present"], strict=True)),
            identifying=settings["identifying"],
            emotions=settings["emotions"],
            y=rows.get("y"),
            rated=settings.get("rated", False),  # format 1 has no ratings
            voice=rows.get("voice"),
            front_end=settings["front_end"],
            source=str(folder),
        )


def is_corpus(path: StrPath) -> bool:
    """Whether ``path`` is a stored corpus, or what is left of one."""
    return any((Path(path) / name).exists() for name in (f"{KIND}.json", "rows.safetensors"))


class CorpusWriter:
    """Streams utterances to disk, so that memory does not grow with the corpus.

    Args:
        folder: Where the corpus is stored, atomically. With None the features go to nameless files on
            the cache's disk, which vanish with the corpus, even if the process is killed.
        modalities: Names in order, or names with their widths. A modality of unknown width that no
            utterance has is left out.
        dtype: float32, or float16 for half the size.
        source: Where the utterances come from, for messages.

    Example:
        >>> with CorpusWriter(None, ["audio", "text"]) as writer:
        ...     writer.add({"audio": np.ones((9, 4)), "text": np.ones((3, 2))})
        ...     corpus = writer.finish(pd.DataFrame({"id": ["a"]}))
        >>> corpus.lengths.tolist()
        [3]
    """

    def __init__(
        self,
        folder: StrPath | None,
        modalities: Iterable[str] | Mapping[str, int | None],
        dtype: Any = np.float32,
        source: str = "the corpus",
    ) -> None:
        self.folder, self.dtype, self.source = folder, np.dtype(dtype), source
        self._widths = dict(modalities) if isinstance(modalities, Mapping) else dict.fromkeys(modalities)
        self._present: dict[str, list[bool]] = {name: [] for name in self._widths}
        self._lengths: list[int] = []
        self._total = 0

    @property
    def widths(self) -> dict[str, int]:
        """The modalities whose widths are known so far."""
        return {name: width for name, width in self._widths.items() if width}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._files: dict[str, IO[bytes]] = {}
            if self.folder is None:
                self._files = {name: stack.enter_context(storage.nameless_file()) for name in self._widths}
            else:
                self._staging = stack.enter_context(storage.atomic_folder(self.folder))
                for number, name in enumerate(self._widths):
                    self._files[name] = stack.enter_context((self._staging / str(number)).open("w+b"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        # finish() has emptied the stack. Leaving without it must not publish half a corpus.
        self._stack.__exit__(*(error if error[0] else (GeneratorExit, GeneratorExit(), None)))

    def add(
        self, modalities: Mapping[str, np.ndarray | None], steps: int | None = None, name: str = ""
    ) -> None:
        """Append one utterance.

        Args:
            modalities: Name to ``[frames, width]``. One that is missing, None or empty is absent.
            steps: The step count that all are pooled to. By default, the fewest frames that one has.
            name: What to call the utterance in an error.
        """
        where = f"{self.source}, {name or f'utterance {len(self._lengths) + 1}'}"
        given = {key: frames for key, frames in modalities.items() if frames is not None and len(frames)}
        length = (steps or min(map(len, given.values()))) if given else 0
        if length > MAX_STEPS:
            raise InputError(f"{where} has {length:,} steps; the limit is {MAX_STEPS:,}. Cut it into parts.")
        for modality, frames in given.items():
            values = self._checked(modality, frames, length, where)
            # Seeking past the end leaves zeros for the earlier utterances that lacked this modality.
            self._files[modality].seek(_NPY_HEADER_BYTES + self._total * values[0].nbytes)
            self._files[modality].write(values.data)
        for modality, present in self._present.items():
            present.append(modality in given)
        self._lengths.append(length)
        self._total += length

    def _checked(self, modality: str, frames: np.ndarray, length: int, where: str) -> np.ndarray:
        width = self._widths[modality] = self._widths[modality] or frames.shape[1]
        if frames.shape[1] != width:
            raise InputError(
                f"{where}: its {modality} features are {frames.shape[1]} wide, where {width} are expected. "
                "Extract all utterances with the same settings."
            )
        if width > MAX_WIDTH:
            raise InputError(
                f"{where}: its {modality} features are {width:,} wide; the limit is {MAX_WIDTH:,}."
            )
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.ascontiguousarray(pool_steps(frames, length), self.dtype)
        if not np.isfinite(values).all():
            raise InputError(
                f"{where}: its {modality} features hold NaN, or a value too large for {self.dtype}."
            )
        return values

    def finish(self, table: pd.DataFrame, identifying: Sequence[str] = ("id",), **fields: Any) -> Corpus:
        """Publish the corpus and return it, memory-mapped.

        Args:
            table: One row for each utterance added. Of ``speaker``, ``split`` and ``note``, those that it
                lacks are made empty. Empty notes are filled in for the rows that lack a modality.
            identifying: As in :class:`Corpus`.
            **fields: Any of ``emotions``, ``y``, ``rated``, ``voice`` and ``front_end``, likewise.
        """
        if len(table) != len(self._lengths):
            raise ValueError(
                f"The table has {len(table)} rows, but {len(self._lengths)} utterances were added."
            )
        widths = self.widths
        for name, width in widths.items():
            file = self._files[name]
            file.truncate(_NPY_HEADER_BYTES + self._total * width * self.dtype.itemsize)
            file.seek(0)
            header = {"descr": self.dtype.str, "fortran_order": False, "shape": (self._total, width)}
            np.lib.format.write_array_header_1_0(file, header)
            file.flush()
        lengths = np.array(self._lengths, np.int64)
        present = {name: np.array(self._present[name], bool) for name in widths}
        corpus = Corpus(
            table=_with_notes(table, lengths, present),
            features={},
            start=np.cumsum(lengths) - lengths,
            lengths=lengths,
            present=present,
            identifying=list(identifying),
            source=self.source,
            **fields,
        )
        if self.folder is None:
            corpus.features = {name: _map(self._files[name]) for name in widths}
            self._stack.close()
            return corpus
        self._store(corpus)
        self._stack.close()
        for number, name in enumerate(widths):
            with (Path(self.folder) / f"features-{number}.npy").open("rb") as file:
                corpus.features[name] = _map(file)
        return corpus

    def _store(self, corpus: Corpus) -> None:
        modalities: list[tuple[str, int]] = []
        for name, file in self._files.items():
            checksum = _checksum(file)
            file.close()
            if name in corpus.present:
                Path(file.name).rename(self._staging / f"features-{len(modalities)}.npy")
                modalities.append((name, checksum))
            else:
                Path(file.name).unlink()
        present = np.array(list(corpus.present.values()), bool)
        rows = {"lengths": corpus.lengths, "present": present, "y": corpus.y, "voice": corpus.voice}
        storage.save_tensors(
            self._staging / "rows.safetensors",
            {key: array for key, array in rows.items() if array is not None},
        )
        settings = {
            "modalities": modalities,
            "emotions": corpus.emotions,
            "rated": corpus.rated,
            "front_end": corpus.front_end,
            "identifying": corpus.identifying,
            "float_columns": [name for name, dtype in corpus.table.dtypes.items() if dtype.kind == "f"],
            "table": corpus.table.astype(object).where(corpus.table.notna(), None).to_dict("list"),
        }
        storage.write_settings(self._staging, KIND, VERSION, settings)


def _with_notes(table: pd.DataFrame, lengths: np.ndarray, present: dict[str, np.ndarray]) -> pd.DataFrame:
    table = table.reset_index(drop=True)
    table = table.assign(**{name: "" for name in ("speaker", "split", "note") if name not in table})
    table["note"] = [
        note
        or (
            ", ".join(f"no {name}" for name, has in present.items() if not has[row]) if length else "no input"
        )
        for row, (note, length) in enumerate(zip(table["note"], lengths, strict=True))
    ]
    return table


def _checksum(file: IO[bytes]) -> int:
    file.seek(0)
    checksum = 0
    while block := file.read(2**22):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _map(file: IO[bytes]) -> np.ndarray:
    """Map an open ``.npy`` file read-only. A copy-on-write map could be no larger than memory."""
    file.seek(0)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind != "f":
        raise storage.damaged(file.name, f"it holds {dtype}")
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape)) if shape[0] else np.zeros(shape, dtype)
