"""A Harbor task's `task.toml`, as checked tables and the values that several of them share."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.formats.task_ref import Unsupported
from clawtree.bench.formats.unread import refuse_requests
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, number, table, text, texts
from clawtree.core.sandboxing import HealthCheck, Network
from clawtree.core.storage.disk import read_text

MARKER = "task.toml"
_PHASE_FIELDS = "timeout_sec user network_mode allowed_hosts"
_FIELDS = {
    "environment": "build_timeout_sec docker_image os cpus memory memory_mb storage storage_mb gpus gpu_types tpu "
    "mcp_servers env skills_dir healthcheck workdir allow_internet network_mode allowed_hosts",
    "agent": _PHASE_FIELDS,
    "verifier": f"{_PHASE_FIELDS} env environment_mode environment collect",
    "solution": "env",
    "healthcheck": "command interval_sec timeout_sec start_period_sec start_interval_sec retries",
}
"""The fields that Harbor defines, by table."""
_TOP_FIELDS = ("environment", "agent", "verifier", "solution", "steps", "artifacts", "multi_step_reward_strategy")
_FROM_HOST = re.compile(r"\$\{(\w+)(?::-(.*))?\}")
_HOST = re.compile(r"(\*\.)?[a-z0-9][a-z0-9.-]*|[0-9a-f:.]+(/\d+)?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *([kmgt]?)(?:i?b)?")
_MB_PER_UNIT = {"": 2.0**-20, "k": 2.0**-10, "m": 1.0, "g": 2.0**10, "t": 2.0**20}


@dataclass(frozen=True)
class Table:
    """One table of a task.toml. `name` is its dotted name, which is empty for the top."""

    path: Path
    name: str
    fields: Fields

    def child(self, key: str) -> "Table":
        """Return a table within this one, which is empty if it is missing."""
        name = self.dotted(key)
        fields = table(self.path, f"[{name}]", self.fields.get(key))
        if key in _FIELDS:
            refuse_requests(f"{self.path}, [{name}]", fields, _FIELDS[key].split())
        return Table(self.path, name, fields)

    def dotted(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def number(self, key: str, *, zero: bool = False) -> float | None:
        return number(self.path, self.fields, key, zero=zero)

    def optional_text(self, key: str) -> str | None:
        value = self.fields.get(key, "")
        require(type(value) in (str, int), f"{self.path}: {self.dotted(key)} is {value!r}; give it as text")
        return str(value).strip() or None

    def choice(self, key: str, *allowed: str) -> str | None:
        value = self.optional_text(key)
        if value and value.lower() not in allowed:
            raise InputError(f"{self.path}: {self.dotted(key)} is {value!r}; use one of: {', '.join(allowed)}")
        return value and value.lower()

    def size_mb(self, key: str) -> int | None:
        """Read `KEY_mb`, or the older `KEY` with its unit."""
        if stated := self.number(f"{key}_mb"):
            return round(stated)
        older = self.fields.get(key)
        return size_mb(f"{self.path}: {self.dotted(key)}", older) if isinstance(older, str) else None

    def variables(self, key: str = "env") -> dict[str, str]:
        """Read a table of variables. None of the host's reaches a sandbox, so `${NAME:-default}` is its default."""
        declared = self.fields.get(key) or {}
        require(isinstance(declared, dict), f"{self.path}: {self.dotted(key)} must be a table of names and values")
        variables = {name: str(value) for name, value in declared.items()}
        for name, value in variables.items():
            if key == "headers" or _FROM_HOST.fullmatch(value):  # Harbor fills in parts only of a header.
                variables[name] = _FROM_HOST.sub(self._default, value)
        return variables

    def network(self) -> Network | None:
        """Return the network that the table states, or `None` where it does not say."""
        mode = self.choice("network_mode", "public", "no-network", "allowlist")
        hosts = tuple(host.lower().rstrip(".") for host in texts(self.path, self.fields, "allowed_hosts"))
        name = self.dotted("allowed_hosts")
        require(mode == "allowlist" or not hosts, f'{self.path}: {name} needs network_mode = "allowlist"; add that')
        for host in hosts:
            require(_HOST.fullmatch(host), f"{self.path}: {name} has {host!r}; give a host, with no port or path")
        if mode:
            return Network(public=mode == "public", hosts=hosts)
        allowed = self.fields.get("allow_internet")
        require(isinstance(allowed, bool | None), f"{self.path}: {self.dotted('allow_internet')} must be true or false")
        return None if allowed is None else Network(public=allowed)

    def health_check(self) -> HealthCheck | None:
        check = self.child("healthcheck")
        if not check.fields:
            return None

        def seconds(key: str, default: float) -> float:
            stated = check.number(key, zero=True)
            return default if stated is None else stated

        return HealthCheck(
            ["bash", "-c", text(self.path, check.fields, "command", "the health check's command")],
            interval_s=seconds("interval_sec", 5.0),
            timeout_s=check.number("timeout_sec") or 30.0,
            retries=int(seconds("retries", 3)),
            start_period_s=seconds("start_period_sec", 0.0),
            start_interval_s=seconds("start_interval_sec", 5.0),
        )

    def _default(self, template: re.Match[str]) -> str:
        if template[2] is None:
            raise Unsupported(self.path, f"taking {template[1]} from the host, in [{self.name}],", "write its value")
        return template[2]


def read_config(path: Path) -> Table:
    """Parse a task.toml, and return its top table."""
    try:
        fields = table(path, MARKER, tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"line \d+", str(error))
        where = f"{path}, {line[0]}" if line else path
        cause = str(error).rpartition(" (at ")[0]
        raise InputError(f"{where}: this is not TOML ({cause}); correct it") from None
    version = str(fields.get("schema_version", "1"))
    if version.partition(".")[0] != "1":
        raise Unsupported(path, f"schema_version {version}")
    refuse_requests(path, fields, _TOP_FIELDS)
    return Table(path, "", fields)


def size_mb(where: str, size: object) -> int:
    """Return a size such as `512M` or `2gb` in MB. Without a unit it is in bytes."""
    parts = _SIZE.fullmatch(str(size).strip().lower())
    if not parts:
        raise InputError(f"{where} is {size!r}; give a size such as 512M or 2G")
    return max(round(float(parts[1]) * _MB_PER_UNIT[parts[2]]), 1)
