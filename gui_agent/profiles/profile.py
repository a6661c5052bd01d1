"""An agent profile: a model's prompts, action syntax and coordinate space."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from clawtree.core.devices import DIRECTIONS, Action, Screen
from clawtree.core.errors import chosen, require
from clawtree.core.reading import fields
from clawtree.gui_agent.coordinates import Coordinates, Size, read_coordinates, swipe_end
from clawtree.gui_agent.profiles.files import profile_hash, read_profile
from clawtree.gui_agent.profiles.forms import Form, read_form
from clawtree.gui_agent.profiles.templates import fill, names_in, read_template
from clawtree.gui_agent.syntax import do_call, function_call, tool_call, words
from clawtree.gui_agent.syntax.call import Unreadable

SHIPPED = Path(__file__).parent
SYNTAXES = {"tool-call": tool_call, "function-call": function_call, "do-call": do_call, "words": words}
_KEYS = ("syntax", "coordinates", "resize", "system", "first", "later", "warning", "reply", "point", "actions")
_SCREEN_NAMES = ("goal", "width", "height", "app")
_LOOP_WARNING = "Your last action changed nothing. Repeating it ends the task as failed, so try another way."


@dataclass(frozen=True)
class AgentProfile:
    """A checked profile file. docs/gui-agent.md describes each field."""

    name: str
    syntax: str
    coordinates: Coordinates
    system: str
    first: str
    later: str
    warning: str
    reply: str
    actions: tuple[Form, ...]

    @property
    def hash(self) -> str:
        return profile_hash(self)

    def read(self, reply: str, size: Size) -> Action:
        """Return a reply's action, by the first form that has the call's name and fits its arguments."""
        call = SYNTAXES[self.syntax].parse(reply)
        problems = []
        for form in self.actions:
            if form.call.lower() == call.name.strip().lower():
                try:
                    return form.action(call, self.coordinates, size)
                except Unreadable as problem:
                    problems.append(problem)
        if problems:
            raise problems[0]
        raise Unreadable(f"{call.name[:40]!r} is not an action")


def load_profile(name: str) -> AgentProfile:
    """Return a shipped profile by its name, or a user's by its path."""
    path, given = read_profile(name, SHIPPED, _KEYS)
    point = read_template(path, given, "point", ("x", "y"))
    profile = AgentProfile(
        name=path.stem,
        syntax=chosen(f"{path}: syntax", fields.text(path, given, "syntax", "the action syntax"), SYNTAXES),
        coordinates=read_coordinates(path, given.get("coordinates"), given.get("resize")),
        system=read_template(path, given, "system", _SCREEN_NAMES),
        first=read_template(path, given, "first", (*_SCREEN_NAMES, "image"), "{{goal}}{{image}}"),
        later=read_template(path, given, "later", (*_SCREEN_NAMES, "image"), "{{image}}"),
        warning=fields.text(path, {"warning": _LOOP_WARNING} | given, "warning", "what a looping model is told"),
        reply=read_template(path, given, "reply", ("call",), "{{call}}"),
        actions=tuple(read_form(path, form, point) for form in fields.items(path, "`actions`", given.get("actions"))),
    )
    require(profile.actions, f"{path} has no `actions`; list them, or extend a shipped profile")
    require("goal" in names_in(profile.system + profile.first), f"{path} never states the task; add {{{{goal}}}}")
    require("call" in names_in(profile.reply), f"{path}: `reply` holds no action; add {{{{call}}}}")
    return profile


def write_action(profile: AgentProfile, action: Action, screen: Screen) -> str:
    """Return the reply that stands for an action. It is parsed again as a check, so it never means something else."""
    size = screen.width, screen.height
    for wanted in _equivalents(action, size):
        for form in profile.actions:
            if call := form.written(wanted, profile.coordinates, size):
                reply = fill(profile.reply, {"call": SYNTAXES[profile.syntax].render(call)})
                with suppress(Unreadable):
                    if _agree(profile.read(reply, size), wanted):
                        return reply
    raise Unreadable(f"the profile {profile.name} cannot say {action}")


def _agree(read: Action, wanted: Action) -> bool:
    wanted_text = wanted.text.lower() if wanted.kind == "keys" else wanted.text
    same_text = not read.text or read.text == wanted_text
    return read.kind == wanted.kind and same_text and bool(read.at) == bool(wanted.at)


def _equivalents(action: Action, size: Size) -> list[Action]:
    """Return the action, followed by others with the same effect, for profiles that lack it."""
    if action.kind == "finish" and action.text in ("", "success"):
        return [replace(action, text="success"), Action("answer")]
    if action.kind == "button" and action.text == "enter":
        return [action, Action("keys", text="enter")]
    if action.kind == "keys" and action.text.lower() == "enter":
        return [action, Action("button", text="enter")]
    if action.kind == "swipe" and action.text in DIRECTIONS:
        at = action.at or (size[0] // 2, size[1] // 2)
        end = swipe_end(at, action.text, size)
        return [action, Action("drag", at, end)] if end != at else [action]
    return [action]
