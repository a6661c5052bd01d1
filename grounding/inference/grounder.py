"""One worker: it turns a screenshot and an instruction into a model's reply, with a second look if it zooms."""

import asyncio
import io
from dataclasses import replace

from PIL import Image

from clawtree.core.errors import EngineLost, Fault
from clawtree.core.storage.images import data_url
from clawtree.grounding.data.items import Answer, Item, Zoomed
from clawtree.grounding.inference.chat_model import ChatModel, Messages
from clawtree.grounding.profile import GroundingProfile
from clawtree.grounding.scoring.judge import point_of, refused
from clawtree.grounding.zoom import crop_around
from clawtree.gui_agent.coordinates import Size
from clawtree.gui_agent.profiles.templates import fill, names_in, user_parts
from clawtree.gui_agent.screenshots import png_of


class Grounder:
    """What a worker's actor hosts: a model, and the profile by which it is asked."""

    def __init__(self, model: ChatModel, profile: GroundingProfile, verbatim: bool) -> None:
        self._model = model
        self._profile = profile
        self._verbatim = verbatim

    async def start(self) -> None:
        await self._model.start()

    async def answer(self, item: Item, screenshot: bytes) -> Answer:
        """Ask the model one item. A failed request gives an answer with an error, and a lost model a `Fault`."""
        try:
            image = await asyncio.to_thread(_decoded, screenshot, item.size)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            return Answer(error=f"the screenshot cannot be decoded ({type(error).__name__})")
        profile = self._profile
        first = Answer()
        try:
            first = Answer(await self._ask(item, image, item.size))
            if not profile.zoom.fraction or refused(first, profile):
                return first
            unrounded = replace(profile, coordinates=replace(profile.coordinates, rounding="none"))
            point = point_of(first, unrounded, item.size)
            if not point:
                return first
            box = crop_around(point, item.size, profile.zoom.fraction)
            crop = image.crop(box)
            size = profile.zoom.enlarge or crop.size
            return replace(first, zoomed=Zoomed(box, size, await self._ask(item, crop, size)))
        except EngineLost:
            raise
        except Fault as fault:
            return replace(first, error=str(fault))

    async def close(self) -> None:
        await self._model.close()

    async def _ask(self, item: Item, image: Image.Image, size: Size) -> str:
        png = await asyncio.to_thread(png_of, image, self._profile.coordinates.seen(size))
        return await self._model.reply(self._messages(item, data_url(png), size))

    def _messages(self, item: Item, image_url: str, size: Size) -> Messages:
        profile = self._profile
        width, height = profile.coordinates.extent(size)
        if profile.coordinates.space == "pixels":
            width, height = profile.coordinates.seen(size)
        values = {"instruction": item.instruction, "width": width, "height": height}
        system = fill(profile.system, values)
        user = profile.user
        if is_verbatim(item, self._verbatim):
            order = dict.fromkeys(name for name in (*names_in(user), "instruction") if name in ("image", "instruction"))
            system = item.system or ""
            user = "".join(f"{{{{{name}}}}}" for name in order)
        opening: Messages = [{"role": "system", "content": system}] if system else []
        return [*opening, {"role": "user", "content": user_parts(user, values, image_url)}]


def is_verbatim(item: Item, asked: bool) -> bool:
    """Return whether the record holds the whole prompt, as in ClawGUI's data. The profile then gives only the order."""
    return asked or item.system is not None


def _decoded(screenshot: bytes, size: Size) -> Image.Image:
    """Decode a screenshot, at the size on which its target was measured."""
    return Image.open(io.BytesIO(screenshot)).convert("RGB").resize(size)
