"""The entry that makes a chat gateway use the MCP server, and its installation in the gateway's configuration."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clawtree.assistant.safety.pairing import SECRET_VARIABLE
from clawtree.bench.scoring.settings import JUDGE_KEY_VARIABLE
from clawtree.core.chat.client import KEY_VARIABLE
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_text, sync

NAME = "clawtree"
TOKEN_VARIABLE = "CLAWTREE_ASSISTANT_TOKEN"
TIMEOUT_S = 120
_SECRETS = (KEY_VARIABLE, JUDGE_KEY_VARIABLE, SECRET_VARIABLE)
_CONNECTION = ("command", "args", "cwd", "env", "url", "headers", "type", "transport")
"""An earlier entry keeps its other keys, and its variables: without one, the person's codes might stop working."""
_PLACES = ("CLAWTREE_CACHE", "XDG_CACHE_HOME", "XDG_DATA_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")


@dataclass(frozen=True)
class Gateway:
    config: str
    table: tuple[str, str]
    """Where its configuration lists MCP servers."""
    limits: dict[str, int]
    http: dict[str, str]

    def started(self, arguments: Sequence[str]) -> dict[str, Any]:
        """A gateway passes on little of its environment. Secrets are named, for it to fill in from its own."""
        env = {name: os.environ[name] for name in _PLACES if os.environ.get(name)}
        env |= {name: f"${{{name}}}" for name in _SECRETS if os.environ.get(name)}
        program = str(Path(sys.argv[0]).absolute())
        return {"command": program, "args": list(arguments), "cwd": os.getcwd(), "env": env, **self.limits}

    def reached(self, url: str) -> dict[str, Any]:
        require(url.startswith(("http://", "https://")), f"--url {url} is no URL; give one like http://HOST:8000/mcp")
        return {**self.http, "url": url, "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}, **self.limits}

    def merged(self, entry: dict[str, Any], config: Any, where: object = "") -> Any:
        table = config
        for key in self.table:
            table = table.setdefault(key, {}) if isinstance(table, dict) else None
        require(isinstance(table, dict), f"{where}: `{'.'.join(self.table)}` is not an object; correct it")
        old = table[NAME] if isinstance(table.get(NAME), dict) else {}
        if isinstance(old.get("env"), dict) and "env" in entry:
            entry = entry | {"env": old["env"] | entry["env"]}
        table[NAME] = {key: value for key, value in old.items() if key not in _CONNECTION} | entry
        return config

    def install(self, entry: dict[str, Any], path: Path) -> dict[str, Any]:
        """Write the entry, and return it as it then stands.

        All else in the file stays. It holds the gateway's keys, so only its owner may read it.
        """
        path = path.resolve()
        try:
            config = json.loads((read_text(path).strip() if path.exists() else "") or "{}")
        except ValueError:
            command = f"run: openclaw mcp set {NAME} {shlex.quote(json.dumps(entry))}"
            fix = command if self is GATEWAYS["openclaw"] else "correct it"
            raise InputError(f"{path} is not plain JSON, so it is left as it is; {fix}") from None
        tools = config.get("tools") if isinstance(config, dict) else None
        if isinstance(tools, dict) and "mcp_servers" in tools:  # nanobot takes either spelling, but only one of them.
            require("mcpServers" not in tools, f"{path} has both `mcp_servers` and `mcpServers`; merge them into one")
            tools["mcpServers"] = tools.pop("mcp_servers")
        text = json.dumps(self.merged(entry, config, path), indent=2, ensure_ascii=False)
        partial = path.with_name(f".{path.name}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)
            partial.touch(0o600)
            partial.write_text(text + "\n", encoding="utf-8")
            sync(partial)
            partial.replace(path)
        except OSError as error:
            raise InputError(f"{path} cannot be written ({error.strerror}); name another with --config") from None
        return config[self.table[0]][self.table[1]][NAME]


GATEWAYS = {
    "nanobot": Gateway(
        "~/.nanobot/config.json", ("tools", "mcpServers"), {"toolTimeout": TIMEOUT_S}, {"type": "streamableHttp"}
    ),
    "openclaw": Gateway(
        "~/.openclaw/openclaw.json",
        ("mcp", "servers"),
        {"connectionTimeoutMs": TIMEOUT_S * 1000, "requestTimeoutMs": TIMEOUT_S * 1000},
        {"transport": "streamable-http"},
    ),
}
