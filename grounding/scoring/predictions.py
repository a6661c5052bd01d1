"""Files of predictions: Clawtree's, ClawGUI's and MAI-UI's. Each row holds its annotation too."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.reading import fields
from clawtree.grounding.data.annotations import item_record, read_item, read_numbers, read_size
from clawtree.grounding.data.benchmarks import Benchmark
from clawtree.grounding.data.items import Answer, Item, Zoomed
from clawtree.grounding.data.rows import Row
from clawtree.grounding.data.screenshots import Screenshots

_ORIGIN = (
    "benchmark",
    "model",
    "profile",
    "profile_hash",
    "zoom_fraction",
    "prompt",
    "images",
    "polygons",
    "judged_by",
)
_CLAWGUI_REPLY = "_infer"


@dataclass(frozen=True)
class Prediction:
    """One row of a file of predictions: an item and a model's answer."""

    item: Item
    answer: Answer
    origin: dict[str, str] = field(default_factory=dict)
    """How it was made, by the keys of `_ORIGIN`, as far as that is known."""

    def record(self) -> fields.Fields:
        answer = self.answer
        extra = {"zoom": answer.zoomed and asdict(answer.zoomed), "error": answer.error}
        reply = {"raw_response": answer.reply} | {key: value for key, value in extra.items() if value}
        return item_record(self.item) | self.origin | reply


def recorded(rows: list[Row], key: str) -> str:
    """Return the one value that the rows' origins have under a key, or an empty text if they have none."""
    values = sorted({origin[key] for origin in map(_origin, rows) if key in origin})
    require(len(values) < 2, f"{rows[0].path} mixes more than one {key}: {', '.join(values[:3])}; judge them apart")
    return values[0] if values else ""


def read_predictions(rows: list[Row], benchmark: Benchmark, images: Path | None) -> list[Prediction]:
    """Return one prediction for each item. Of two rows for an item the later counts, as after a retry."""
    answered = any(_reply_key(row) or "error" in row.fields for row in rows)
    require(answered, f"{rows[0].path} has no `raw_response` or `MODEL_infer`; run `clawtree grounding infer` first")
    screenshots = Screenshots(images, rows[0].path)
    read = (Prediction(read_item(row, benchmark, screenshots), _answer(row), _origin(row)) for row in rows)
    return list({prediction.item.key: prediction for prediction in read}.values())


def _reply_key(row: Row) -> str | None:
    return next((key for key in row.fields if key == "raw_response" or key.endswith(_CLAWGUI_REPLY)), None)


def _origin(row: Row) -> dict[str, str]:
    if "target" in row.fields:
        return {key: str(row.fields[key]) for key in _ORIGIN if key in row.fields}
    key = _reply_key(row) or ""
    return {"profile": key.removesuffix(_CLAWGUI_REPLY)} if key.endswith(_CLAWGUI_REPLY) else {}


def _answer(row: Row) -> Answer:
    key = _reply_key(row)
    reply = row.fields[key] if key else None
    error = fields.encodable(str(row.fields.get("error") or ""))
    # Beside an error, ClawGUI's reply is that error's text. Clawtree's is the first look of a zoom that failed.
    if reply is None or (error and not (reply and "target" in row.fields)):
        return Answer(error=error or "no reply is recorded")
    if isinstance(reply, list):
        return Answer(read_numbers(row, str(key), reply), error=error)
    if not isinstance(reply, str):
        raise InputError(f"{row}: `{key}` is {str(reply)[:60]}; give the model's reply as text")
    return Answer(fields.encodable(reply), _zoomed(row), error)


def _zoomed(row: Row) -> Zoomed | None:
    if "target" not in row.fields:
        return None
    given = fields.table(row, "`zoom`", row.fields.get("zoom"))
    if not given:
        return None
    left, top, right, bottom = map(int, read_numbers(row, "box", given.get("box"), 4))
    size = read_size(row, given.get("size", []))
    assert size
    return Zoomed((left, top, right, bottom), size, fields.encodable(str(given.get("reply", ""))))
