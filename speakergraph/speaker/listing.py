"""A manifest as the verifier reads it: who speaks in each clip, and how."""

import numpy as np
import pandas as pd

from speakergraph.corpus.columns import Columns
from speakergraph.corpus.sources import Source, read_source
from speakergraph.errors import InputError, some


def read_listing(source: Source, needs_speakers: bool = True, column: Columns | None = None) -> pd.DataFrame:
    """Read whatever :func:`~speakergraph.corpus.sources.read_source` takes.

    Returns:
        The manifest's table, with ``clip``, ``emotion`` (empty if unknown) and ``role``. Its ``attrs`` hold
        the ``source`` and the ``identifying`` columns.
    """
    manifest = read_source(source, columns=column)
    table, rows = manifest.table.reset_index(drop=True), np.array(manifest.rows)
    # Only a table of speakers is split; every row of a table of probes gets an answer.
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
    table.attrs = {"source": manifest.source, "identifying": manifest.identifying}
    return table
