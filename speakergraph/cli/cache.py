"""``speakergraph cache``."""

from typing import Annotated

import typer


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every cached feature.")] = False,
) -> None:
    """Show where extracted features are cached and how much room they take. SPEAKERGRAPH_CACHE moves them."""
    from speakergraph.features import cache as features
    from speakergraph.storage import cache_folder

    if clear:
        features.clear()
    entries, size = features.usage()
    typer.echo(
        f"{cache_folder()}: {entries:,} entries, {size / 1e6:,.1f} MB of {features.limit() / 1e6:,.0f}"
    )
