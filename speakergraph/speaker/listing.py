"""A manifest as the verifier reads it: who speaks in each clip, and how."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from speakergraph.audio.clip import Clip
from speakergraph.corpus.columns import Columns
from speakergraph.corpus.sources import Source, read_source
from speakergraph.errors import InputError, some


@dataclass(frozen=True)
class Listing:
    """Rows that each name a recording.

    Attributes:
        rows: The manifest's table, with ``clip``, ``emotion`` (empty if unknown) and ``role``.
        identifying: The columns that results repeat.
        source: Where they came from, for messages.
    """

    rows: pd.DataFrame
    identifying: list[str]
    source: str

    @property
    def clips(self) -> list[Clip]:
        return list(self.rows["clip"])

    def where(self, is_kept: pd.Series | np.ndarray) -> "Listing":
        return replace(self, rows=self.rows[is_kept])


def read_listing(source: Source, needs_speakers: bool = True, column: Columns | None = None) -> Listing:
    """Read whatever :func:`~speakergraph.corpus.sources.read_source` takes.

    A table of speakers loses its rows whose split is ``none``; in a table of probes every row gets an answer.
    """
    manifest = read_source(source, columns=column)
    table, rows = manifest.table.reset_index(drop=True), np.array(manifest.rows)
    used = (table["split"] != "none").to_numpy() | (not needs_speakers)
    if len(lacking := rows[used & np.array([clip is None for clip in manifest.clips])]):
        raise InputError(
            f"{manifest.source}, row {some(lacking)}: there is no path. Name a recording in each row."
        )
    if needs_speakers and len(lacking := rows[used & (table["speaker"] == "").to_numpy()]):
        raise InputError(
            f"{manifest.source}, row {some(lacking)}: there is no speaker. "
            "Say who speaks, in a column called speaker."
        )
    labels = manifest.y if manifest.y is not None and manifest.y.ndim == 1 else np.full(len(table), -1)
    table = table.assign(
        clip=np.array(manifest.clips, object),
        emotion=np.array([*manifest.emotions, ""])[labels],
        role=["enrol" if role == "enroll" else role for role in manifest.roles],
    )
    if not used.any():
        raise InputError(f"{manifest.source} has no row to use. Its split column leaves them all out.")
    return Listing(table[used], manifest.identifying, manifest.source)
