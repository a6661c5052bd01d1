"""The plan that tells a program of keeper/ which root to put together, and with which ids."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clawtree.actors.sandbox.bubblewrap.ids import id_map, map_text


def root_plan(
    layers: Sequence[Path], writable: Mapping[str, Path], readonly: Mapping[str, Path], own_folder: Path | None = None
) -> dict[str, Any]:
    """Return the plan of a root. Mounts are node paths by sandbox path, and `own_folder` holds its upper layer."""
    sources: dict[str, list[str]] = {"writable": [], "readonly": []}

    def staged(kind: str, path: Path) -> str:
        sources[kind].append(str(path))
        return f"{kind}/{len(sources[kind]) - 1}"

    if own_folder:
        staged("writable", own_folder)
    mounts = {inside: staged("writable", path) for inside, path in writable.items()}
    mounts |= {inside: staged("readonly", path) for inside, path in readonly.items()}
    staged_layers = [staged("readonly", layer) for layer in layers]
    ids = id_map()
    return {
        **sources,
        "layers": staged_layers,
        "mounts": sorted(mounts.items()),  # A folder comes before the mounts within it.
        "users": map_text(ids.users),
        "groups": map_text(ids.groups),
        "programs": list(ids.programs),
        "shifted": ids.shifted,
    }
