"""A screen with its labels: what a confirmation is bound to."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageChops, ImageDraw

from clawtree.core.devices import Action, Element, Screen
from clawtree.gui_agent.screenshots import below_status_bar

CARET_PX = 6


@dataclass(frozen=True)
class View:
    """What the device shows at one moment: a screenshot and its labelled elements."""

    screen: Screen
    elements: Sequence[Element]

    def is_same(self, other: "View") -> bool:
        """Return whether app, state, labels and pixels agree, except for the status bar and a blinking caret."""
        if self._meaning() != other._meaning():
            return False
        changed = ImageChops.difference(self._pixels(), other._pixels()).getbbox()
        return changed is None or changed[2] - changed[0] <= CARET_PX

    def marked(self, action: Action) -> bytes:
        """Return the screenshot, with a ring where the action would touch it."""
        image = Image.open(io.BytesIO(self.screen.png)).convert("RGB")
        radius = max(min(image.size) // 16, 8)
        for x, y in filter(None, (action.at, action.to)):
            box = x - radius, y - radius, x + radius, y + radius
            ImageDraw.Draw(image).ellipse(box, outline="red", width=max(radius // 6, 2))
        output = io.BytesIO()
        image.save(output, "PNG")
        return output.getvalue()

    def _meaning(self) -> object:
        screen = self.screen
        labels = [element for element in self.elements if element.box[3] > screen.status_bar]
        return screen.app, screen.state, screen.width, screen.height, screen.status_bar, labels

    def _pixels(self) -> Image.Image:
        return below_status_bar(self.screen.png, self.screen.status_bar)
