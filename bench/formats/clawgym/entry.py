"""The fields that ClawGym's folders and single files share."""

import json
import posixpath
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from clawtree.bench.formats.clawgym.services import read_requirements, read_services, shared_with_services
from clawtree.bench.formats.files import read_editable, workspace_path
from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.formats.unread import as_metadata, one_of, refuse_requests
from clawtree.bench.tasks.task import (
    Checker,
    Criterion,
    Event,
    McpServer,
    RemoteMcpServer,
    SimulatedUser,
    Solution,
    Task,
)
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, encodable, items, number, strict_table, table, text, texts
from clawtree.core.sandboxing import Environment, Files

WORKDIR = "/root/.openclaw/workspace"
"""The public checkers have this path written into them."""
FORMAT_VERSION = 2
RUBRIC_FIELDS = ("rules", "rule", "rubrics", "rubric")
_CODE_WEIGHTS: dict[str, dict[str, float | None]] = {
    "reward_aggregation": {"code_only": 1.0, "rubric_only": 0.0, "average_code_and_rubric": 0.5},
    "validation_mode": {"code": 1.0, "rubric": 0.0, "code_and_rubric": None},
}
"""The skill pipeline's ways to state a `code_weight`. The first that a task has counts."""
_FIELDS = (
    *RUBRIC_FIELDS,
    *_CODE_WEIGHTS,
    "format_version",
    "metadata",
    "input_mount_dir",
    "mount_root",
    "workspace_root",
    "code_weight",
    "timeout_s",
    "sandbox",
    "mcp_servers",
    "simulated_user",
    "editable_inputs",
)
_LABELS = ("task_id", "bundle_name")
"""Fields that change no result, so a name that resembles one is no mistake."""
_NEEDS = ("requirements", "services")
"""Fields that are read where they hold something. A name that resembles one, such as `service`, is the task's own."""
_RULE_FIELDS = ("name", "rule", "scores", "weight", "file_path", "target_file", "id")


class Entry:
    """The description of one ClawGym task: a `data_entry.json`, or one row of a single file.

    `layout_fields` are the fields that only this layout has, and that the caller reads.

    Tasks from ClawGym's skill pipeline load as they are. Their `reward_aggregation`, or else `validation_mode`,
    stands for a `code_weight`. Their `workspace_root` or `mount_root` moves the workspace, if the inputs lie within
    it.
    """

    def __init__(self, where: object, written: Fields, prompt_key: str, layout_fields: Collection[str] = ()) -> None:
        fields = table(where, "the task", written)
        self.where = where
        self._fields = fields
        self.version = number(where, fields, "format_version") or 1
        if self.version > FORMAT_VERSION:
            raise Unsupported(where, f"format_version {fields['format_version']}", "upgrade Clawtree")
        is_chat = isinstance(fields.get(prompt_key), list)
        require(not is_chat, f"{where}: `{prompt_key}` is a list; give the task's prompt as one text")
        self._prompt = self.rendered(text(where, fields, prompt_key, "the task's prompt"))
        self.metadata = self._read_metadata(written, (*_FIELDS, prompt_key, *layout_fields))
        self.workdir = self._read_workdir()
        self._code_weight = number(where, fields, "code_weight", zero=True, top=1)
        self.rubric = self._read_rules(one_of(where, fields, RUBRIC_FIELDS), "")
        if self._code_weight is None and self.rubric:
            self._code_weight = self._read_aggregation()
        if self._code_weight == 1:
            self.rubric = ()
        self.environment = self._read_environment()
        if fields.get("requirements"):
            listed = "\n".join(texts(where, fields, "requirements"))
            self.environment = replace(self.environment, requirements=read_requirements(where, listed))
        self.environment = replace(self.environment, services=read_services(where, fields.get("services")))

    @property
    def is_rubric_only(self) -> bool:
        return bool(self.rubric) and self._code_weight == 0

    def rendered(self, value: Any) -> Any:
        """Fill in `{{input_dir}}` and its like, which the skill pipeline can leave in a text."""
        if not isinstance(value, str) or self._fields.get("input_mount_dir") != "{{input_dir}}":
            return value
        return re.sub(r"\{\{(input|output|reward)_dir\}\}", r"\1", value)

    def path(self, name: str, value: Any) -> str:
        """Return the path in a field, relative to the workspace. `name` names the field in errors."""
        return workspace_path(f"{self.where}: {name}", self.rendered(value), self.workdir)

    def event_rules(self, event: str, rules: Any) -> tuple[Criterion, ...]:
        """Read an event's `rules`. A task that is scored by code alone has none."""
        criteria = self._read_rules(rules, f" of event {event}")
        return () if self._code_weight == 1 else criteria

    def require_runnable(self, checker: Checker | None, reward_files: Collection[str], fix: str) -> None:
        """Refuse scripts under reward/ that nothing runs, where the rubric would score the task without them."""
        if self.rubric and not checker and not self.is_rubric_only:
            for name in reward_files:
                is_script = name.lower().endswith((".py", ".sh", ".js"))
                require(not is_script, f"{self.where}: nothing would run reward/{name}; {fix}")

    def task(
        self,
        default_id: str,
        files: Files,
        checker: Checker | None,
        solution: Solution | None = None,
        mcp_files: Files | None = None,
        events: Sequence[Event] = (),
        user: SimulatedUser | None = None,
    ) -> Task:
        """Build the task from this description and the files that the caller has read."""
        where = self.where
        fields = self._fields
        if self.is_rubric_only:
            checker = None
        judged = self.rubric or any(event.rubric for event in events)
        return Task(
            id=encodable(str(fields.get("task_id", "")).strip() or default_id),
            prompt=self._prompt,
            workdir=self.workdir,
            files=files,
            checker=checker,
            metadata=self.metadata,
            solution=solution,
            mcp_servers=self._read_servers(),
            mcp_files=mcp_files or {},
            environment=shared_with_services(self.environment),
            rubric=self.rubric,
            code_weight=self._code_weight if checker and judged else None,
            timeout_s=number(where, fields, "timeout_s"),
            events=events,
            user=user,
            editable=read_editable(where, fields, self.workdir),
        )

    def _read_metadata(self, written: Fields, known: Collection[str]) -> Fields:
        metadata = self._fields.get("metadata") or {}
        require(isinstance(metadata, dict), f"{self.where}: `metadata` must be a JSON object")
        if self.version >= 2:
            known = (*known, "events")
        refuse_requests(self.where, self._fields, known, free=(*_LABELS, *_NEEDS, "events"))
        return as_metadata(self.where, written, (*known, *_LABELS, *filter(self._fields.get, _NEEDS)), metadata)

    def _read_workdir(self) -> str:
        """Return the workspace's path. A root that the task states counts only if it holds the inputs."""
        mount = str(self._fields.get("input_mount_dir") or "")
        for stated in (self._fields.get("mount_root"), self._fields.get("workspace_root")):
            if isinstance(stated, str):
                root = posixpath.normpath(stated)
                if re.match(r"/\w", root) and f"{posixpath.join(root, mount)}/".startswith(f"{root}/"):
                    return root
        return WORKDIR

    def _read_aggregation(self) -> float | None:
        for key, weights in _CODE_WEIGHTS.items():
            if stated := str(self._fields.get(key, "")).strip().lower():
                require(stated in weights, f"{self.where}: `{key}` is {stated!r}; use one of: {', '.join(weights)}")
                return weights[stated]
        return None

    def _read_rules(self, rules: Any, owner: str) -> tuple[Criterion, ...]:
        listed = items(self.where, f"`rules`{owner}", _as_list(rules))
        return tuple(self._read_rule(f"rule {position}{owner}", rule) for position, rule in enumerate(listed, 1))

    def _read_rule(self, label: str, rule: Any) -> Criterion:
        where = f"{self.where}: {label}"
        if isinstance(rule, str):
            rule = {"rule": rule}
        fields = strict_table(self.where, label, rule, _RULE_FIELDS)
        levels = {}
        for score, meaning in table(where, "`scores`", fields.get("scores")).items():
            level = number(where, {"scores": score}, "scores", zero=True, top=1) or 0.0
            levels[level] = text(where, {score: meaning}, score, "what earns that score")
        name = encodable(str(fields.get("name") or label))
        described = "rule" in fields or not levels
        file = one_of(where, fields, ("file_path", "target_file"))
        return Criterion(
            name=name,
            text=text(where, fields, "rule", "`scores` by level, or what to judge") if described else name,
            levels=dict(sorted(levels.items())),
            weight=number(where, fields, "weight") or 1.0,
            file=self.path(f"the file of {label}", file) if file else None,
        )

    def _read_environment(self) -> Environment:
        declared = self._fields.get("sandbox") or {}
        if isinstance(declared, dict):
            fields = table(self.where, "`sandbox`", declared)
            image = fields.pop("image", "")
            network = fields.pop("network", False)
            if not fields and isinstance(image, str) and isinstance(network, bool):
                return Environment(image.strip() or None, network=network)
        raise InputError(
            f'{self.where}: write `sandbox` as {{"image": "name:tag", "network": true}}, where either may be left out'
        )

    def _read_servers(self) -> dict[str, McpServer | RemoteMcpServer]:
        declared = self._fields.get("mcp_servers") or {}
        with suppress(TypeError, AttributeError):
            servers = {name: _server(fields) for name, fields in declared.items()}
            if all(_is_valid_server(name, server) for name, server in servers.items()):
                return servers
        raise InputError(
            f'{self.where}: write `mcp_servers` as {{"name": {{"command": "...", "args": [...], "env": {{...}}}}}}, '
            'or with {"url": "http://..."}, and '
            "with only letters, digits and dashes in a name"
        )


def _as_list(rules: Any) -> Any:
    """Return one rule or several as a list. A table may have stored them as JSON text."""
    if isinstance(rules, str):
        with suppress(ValueError):
            rules = json.loads(rules)
    return [rules] if rules and not isinstance(rules, list) else rules


def _server(fields: Fields) -> McpServer | RemoteMcpServer:
    return RemoteMcpServer(**fields) if "url" in fields else McpServer(**fields)


def _is_valid_server(name: str, server: McpServer | RemoteMcpServer) -> bool:
    if not re.fullmatch(r"[A-Za-z0-9-]+", name):
        return False
    if isinstance(server, RemoteMcpServer):
        is_known = server.url.startswith(("http://", "https://")) and server.transport in ("streamable-http", "sse")
        return is_known and all(isinstance(value, str) for value in server.headers.values())
    if not isinstance(server.args, list):
        return False
    return all(isinstance(value, str) for value in [server.command, *server.args, *server.env.values()])
