"""Finding the screenshots that a benchmark's records name."""

import os
from pathlib import Path

from PIL import Image

from clawtree.core.errors import InputError
from clawtree.gui_agent.coordinates import Size

_USUAL_FOLDERS = ("", "images", "offline_images", "screenspotv2_image")


class Screenshots:
    """The folders in which a benchmark's screenshots are looked for."""

    def __init__(self, folder: Path | None, near: Path) -> None:
        """Look in `folder`, or without one in the usual places beside and above `near`, and in the working folder."""
        base = near.absolute() if near.is_dir() else near.absolute().parent
        usual = [top / name for top in (base, *base.parents[:2]) for name in _USUAL_FOLDERS]
        self._folders = [folder.absolute()] if folder else [*usual, Path.cwd()]

    def folder_of(self, name: str) -> Path:
        for folder in self._folders:
            if os.path.isfile(folder / name):
                return folder
        raise InputError(f"the screenshot {name} is not in {self._folders[0]}; give its folder as --images DIR")

    def size(self, name: str) -> Size:
        path = self.folder_of(name) / name
        try:
            with Image.open(path) as image:
                return image.size
        except (OSError, Image.DecompressionBombError):
            raise InputError(f"{path} is not a readable image; fetch it again") from None
