"""Verdicts, from an item's annotation and the model's raw reply alone."""

from dataclasses import dataclass, replace

from clawtree.grounding.data.items import Answer, Item, Target, in_box, in_polygon
from clawtree.grounding.profile import GroundingProfile
from clawtree.grounding.readers import find_spot, is_refusal
from clawtree.grounding.scoring.steps import as_step, matches
from clawtree.grounding.zoom import on_whole_screen
from clawtree.gui_agent.coordinates import Size, Spot
from clawtree.gui_agent.syntax.call import Unreadable, spot_of

POLYGONS = ("true", "mai-ui")
"""`mai-ui` judges a polygon as MAI-UI's published OSWorld-G scores do: as a box made of its first four numbers."""


@dataclass(frozen=True)
class Verdict:
    """Whether an answer is right, and what it was read as."""

    correct: bool
    read: str
    """`point`, `refusal` or an action's name. Else `unreadable`, or `error` where no reply came."""
    point: Spot | None = None


def judge(item: Item, answer: Answer, profile: GroundingProfile, polygons: str = "true") -> Verdict:
    """Return the verdict on one answer."""
    if answer.reply is None:
        return Verdict(False, "error")
    if profile.agent:
        return _judge_step(item, str(answer.reply), profile)
    if refused(answer, profile):
        return Verdict(item.target.kind == "refusal", "refusal")
    point = point_of(answer, profile, item.size)
    if not point:
        return Verdict(False, "unreadable")
    return Verdict(_hits(point, item.target, polygons), "point", point)


def refused(answer: Answer, profile: GroundingProfile) -> bool:
    return profile.refuses and isinstance(answer.reply, str) and is_refusal(answer.reply)


def point_of(answer: Answer, profile: GroundingProfile, size: Size) -> Spot | None:
    """Return an answer's point in pixels. Where a zoom's second reply has none, the first point stays."""
    coordinates = profile.coordinates
    zoomed = answer.zoomed
    second = zoomed and not refused(Answer(zoomed.reply), profile) and find_spot(profile.readers, zoomed.reply)
    if zoomed and second:
        return on_whole_screen(second, zoomed, coordinates, size)
    if isinstance(answer.reply, str):
        spot = find_spot(profile.readers, answer.reply)
    else:
        spot = spot_of(answer.reply)
        coordinates = replace(coordinates, space="scaled", divisor=1)
    return spot and coordinates.to_pixels(spot, size)


def _hits(point: Spot, target: Target, polygons: str) -> bool:
    if target.kind == "polygon" and polygons == "mai-ui":
        x, y, width, height = target.numbers[:4]
        return in_box(point, (x, y, x + width, y + height))
    if target.kind == "polygon":
        return in_polygon(point, target.vertices)
    return target.kind == "box" and in_box(point, target.numbers)


def _judge_step(item: Item, reply: str, profile: GroundingProfile) -> Verdict:
    assert profile.agent
    try:
        action = replace(profile.agent, coordinates=profile.coordinates).read(reply, item.size)
    except Unreadable:
        return Verdict(False, "unreadable")
    step = as_step(action, item.size, profile.coordinates.extent(item.size))
    if not step:
        return Verdict(False, "unreadable")
    return Verdict(matches(step, item.target, item.size), step.kind, action.at)
