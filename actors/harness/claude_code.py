"""`claude-code`: Anthropic's Claude Code, unmodified, from npm."""

import platform

from clawtree.actors.harness.launch import MODEL_NAME, Launch
from clawtree.actors.harness.npm import Package
from clawtree.core.errors import require
from clawtree.core.sandboxing import Command

VERSION = "2.1.358"
# @anthropic-ai/claude-code is a wrapper that picks one of these native builds.
_PACKAGES = {
    "x86_64": Package(
        "@anthropic-ai/claude-code-linux-x64",
        VERSION,
        "hJzq7K+oWwLZAe6VlpCAvk2WE3ZQKybzSveBE3a+9VD5ICQHkoc+J5wu1aiabJuTafMImHES9i9CQYI6LfF1KA==",
    ),
    "aarch64": Package(
        "@anthropic-ai/claude-code-linux-arm64",
        VERSION,
        "Ygp6cwBQruDgABJMGuNqU9vzBke06TY2XnS6TWr+7LgQfiKSBwqrrTFmKCICdVQRZIw1+Z8OToxAMqvUq+caEg==",
    ),
}
_SMALL = ["--bare", "--tools", "Bash", "--system-prompt", "You work in a Linux shell."]


def package() -> Package:
    machine = platform.machine()
    require(machine in _PACKAGES, f"Claude Code has no Linux build for {machine}; use harness=shell")
    return _PACKAGES[machine]


def install() -> None:
    package().install()


def command(launch: Launch) -> Command:
    patience_ms = str(int(launch.reply_timeout_s + 60) * 1000)  # The proxy gives up first, and records a fault.
    env = {
        "ANTHROPIC_BASE_URL": launch.url,
        "ANTHROPIC_API_KEY": launch.key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(launch.max_tokens),
        "API_TIMEOUT_MS": patience_ms,
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS": patience_ms,
        "API_FORCE_IDLE_TIMEOUT": "0",
    }
    if launch.profile == "full":  # Told of a small window, it compacts at every turn. The proxy's 400 still bounds it.
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(launch.context)
    argv = ["/opt/harness/claude", "-p", "--model", MODEL_NAME, "--output-format", "json"]
    argv += ["--permission-mode", "dontAsk", "--allowedTools", "Bash,Read,Write,Edit,Agent"]
    return Command(
        [*argv, *([] if launch.profile == "full" else _SMALL)],
        env=env,
        stdin=launch.prompt.encode(),
        mounts={"/opt/harness": str(package().folder)},
    )
