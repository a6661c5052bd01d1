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
"""The keys that a new entry replaces. An earlier entry keeps its other keys, and its environment variables."""
_PATH_VARIABLES = ("CLAWTREE_CACHE", "XDG_CACHE_HOME", "XDG_DATA_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")


@dataclass(frozen=True)
class Gateway:
    """How one chat gateway configures its MCP servers."""

    config: str
    table: tuple[str, str]
    """The path of keys under which its configuration lists MCP servers."""
    limits: dict[str, int]
    http: dict[str, str]
    set_command: str = ""
    """The gateway's own command for adding an entry, if it has one."""

    def command_entry(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Return the entry by which the gateway starts the server itself.

        A gateway passes on little of its environment, so the entry lists what the server needs. Secrets are written as
        `${NAME}`, for the gateway to fill in from its own environment.
        """
        env = {name: os.environ[name] for name in _PATH_VARIABLES if os.environ.get(name)}
        env |= {name: f"${{{name}}}" for name in _SECRETS if os.environ.get(name)}
        program = str(Path(sys.argv[0]).absolute())
        return {"command": program, "args": list(arguments), "cwd": os.getcwd(), "env": env, **self.limits}

    def url_entry(self, url: str) -> dict[str, Any]:
        """Return the entry for a server that already runs. nanobot needs a private address in its `ssrfWhitelist`."""
        require(url.startswith(("http://", "https://")), f"--url {url} is no URL; give one like http://HOST:8000/mcp")
        return {**self.http, "url": url, "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}, **self.limits}

    def merged(self, entry: dict[str, Any], config: Any, where: object = "") -> Any:
        """Put the entry into a gateway's configuration, and return that."""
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
            fix = "correct it"
            if self.set_command:
                fix = f"run: {self.set_command} {NAME} {shlex.quote(json.dumps(entry))}"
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
        config="~/.nanobot/config.json",
        table=("tools", "mcpServers"),
        limits={"toolTimeout": TIMEOUT_S},
        http={"type": "streamableHttp"},
    ),
    "openclaw": Gateway(
        config="~/.openclaw/openclaw.json",
        table=("mcp", "servers"),
        limits={"connectionTimeoutMs": TIMEOUT_S * 1000, "requestTimeoutMs": TIMEOUT_S * 1000},
        http={"transport": "streamable-http"},
        set_command="openclaw mcp set",
    ),
}
