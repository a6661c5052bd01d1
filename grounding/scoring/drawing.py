"""Misses on their screenshots: the target in green, and the model's point in red."""

import re
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from clawtree.core.errors import InputError
from clawtree.grounding.data.items import Item
from clawtree.grounding.data.screenshots import Screenshots
from clawtree.grounding.scoring.judge import Verdict
from clawtree.grounding.scoring.judged import Judged
from clawtree.grounding.scoring.predictions import Prediction
from clawtree.gui_agent.coordinates import Spot

GREEN = (0, 200, 0)
RED = (255, 0, 0)
BLUE = (0, 90, 255)
_CAPTION_LINES = 3


def draw_misses(judged: Judged, folder: Path, images: Path | None, near: Path) -> int:
    """Save each wrong answer as a JPEG in `folder`, and return their number."""
    rows = enumerate(zip(judged.predictions, judged.verdicts, strict=True), 1)
    misses = [(row, each, verdict) for row, (each, verdict) in rows if not verdict.correct and verdict.read != "error"]
    for row, prediction, verdict in misses:
        item = prediction.item
        recorded = prediction.origin.get("images")
        screenshots = Screenshots(images or (Path(recorded) if recorded else None), near)
        source = screenshots.folder_of(item.image) / item.image
        name = f"{row:05}-{re.sub(r'[^A-Za-z0-9_-]+', '_', item.id)[:80]}.jpg"
        try:
            with Image.open(source) as screenshot:
                picture = _drawn(screenshot.convert("RGB").resize(item.size), prediction, verdict)
            folder.mkdir(parents=True, exist_ok=True)
            picture.save(folder / name, quality=90)
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(f"{source} cannot be drawn into {folder} ({error}); check both") from None
    return len(misses)


def _drawn(image: Image.Image, prediction: Prediction, verdict: Verdict) -> Image.Image:
    item = prediction.item
    pen = ImageDraw.Draw(image)
    unit = max(2, max(image.size) // 600)

    def ring(centre: Spot, colour: tuple[int, int, int]) -> None:
        x, y = (min(max(value, 0), side - 1) for value, side in zip(centre, image.size, strict=True))
        pen.circle((x, y), unit * 1.5, fill=colour)
        pen.circle((x, y), unit * 8, outline=colour, width=unit)

    def frame(box: tuple[float, ...], colour: tuple[int, int, int]) -> None:
        left, top, right, bottom = box
        pen.line([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], colour, unit)

    target = item.target
    across, down = (side / whole for side, whole in zip(item.size, target.screen or item.size, strict=True))
    if target.kind == "polygon":
        pen.line([*target.vertices, target.vertices[0]], GREEN, unit)
    elif target.kind == "box":
        frame(target.numbers, GREEN)
    elif target.numbers:
        ring((target.numbers[0] * across, target.numbers[1] * down), GREEN)
    if prediction.answer.zoomed:
        frame(prediction.answer.zoomed.box, BLUE)
    if verdict.point:
        ring(verdict.point, RED)
    return _captioned(image, item, verdict, unit * 7)


def _captioned(image: Image.Image, item: Item, verdict: Verdict, text_size: int) -> Image.Image:
    """Add the instruction and the verdict below the screenshot, where they hide nothing."""
    lines = textwrap.wrap(item.instruction, max(image.width * 2 // text_size - 4, 10), max_lines=_CAPTION_LINES)
    lines.append(" ".join(f"wanted: {item.target.kind} {item.target.text[:40]} / got: {verdict.read}".split()))
    page = Image.new("RGB", (image.width, image.height + (len(lines) + 1) * text_size * 5 // 4), "white")
    page.paste(image)
    ImageDraw.Draw(page).text((4, image.height + 4), "\n".join(lines), "black", ImageFont.load_default(text_size))
    return page
