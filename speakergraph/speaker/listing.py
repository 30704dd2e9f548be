"""A manifest as the verifier reads it: who speaks in each clip, and how."""

from pathlib import Path

import numpy as np
import pandas as pd

from speakergraph.corpus.manifest import manifest_from_table, read_manifest
from speakergraph.corpus.recipes import read_recipe
from speakergraph.corpus.tables import column_name, read_table
from speakergraph.errors import InputError, some
from speakergraph.storage import StrPath

Source = StrPath | pd.DataFrame


def read_listing(source: Source, needs_speakers: bool = True) -> pd.DataFrame:
    """Read a manifest, a known corpus's folder, or a DataFrame whose paths start from the current folder.

    Returns:
        The manifest's table, with ``clip``, ``emotion`` (empty if unknown) and ``role``. Its ``attrs`` hold
        the ``source`` and the ``identifying`` columns.
    """
    if isinstance(source, pd.DataFrame):
        given, manifest = source, manifest_from_table(source, ".", "the table")
    elif Path(source).is_dir() and not (Path(source) / "manifest.csv").is_file():
        if (recipe := read_recipe(Path(source))) is None:
            raise InputError(f"{source} has no manifest.csv. Give a table with the columns path and speaker.")
        given, manifest = recipe, manifest_from_table(recipe, source, str(source))
    else:
        path = Path(source) / "manifest.csv" if Path(source).is_dir() else source
        given, manifest = read_table(path), read_manifest(path)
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
    roles = given.rename(columns=column_name).get("role")
    table = table.assign(
        clip=np.array(manifest.clips, object),
        emotion=np.array([*manifest.emotions, ""])[labels],
        role=""
        if roles is None
        else roles.astype(str).str.strip().str.casefold().replace("enroll", "enrol").to_numpy(),
    )
    table.attrs = {"source": manifest.source, "identifying": manifest.identifying}
    return table
