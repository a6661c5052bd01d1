"""The `prune` command, which empties this node's image cache."""

from typing import Annotated

import typer


def prune(
    folder: Annotated[
        str | None, typer.Option(help="The cache's folder, if `sandbox.images.folder` names one.")
    ] = None,
) -> None:
    """Empty this node's cache of images and packages.

    The next run fetches them anew, and so sees a tag that has moved. What is in use stays, as do your own
    Docker images.

    \b
    Examples:
      clawtree prune
      clawtree prune --folder /scratch/images
    """
    import asyncio

    from clawtree.actors.sandbox.images.pruning import prune_caches

    print(f"Removed {asyncio.run(prune_caches(folder)) / 1e9:.2f} GB")
