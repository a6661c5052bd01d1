"""`claude-code`: Anthropic's Claude Code, unmodified, from npm."""

from clawtree.actors.harness.cache import for_this_machine
from clawtree.actors.harness.launch import HARNESS_FOLDER, MODEL_NAME, SMALL_PROMPT, Launch, json_file, typed_url
from clawtree.actors.harness.needs import Resources
from clawtree.actors.harness.npm import Package
from clawtree.core.sandboxing import Command

VERSION = "2.1.358"
SPEAKS_MCP = True
NEEDS = Resources(memory_mb=128, cpus=0.0625)
# @anthropic-ai/claude-code is a wrapper that picks one of these native builds.
_BUILDS = {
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
_LEAST_WINDOW = 32_768
"""The smallest context window that Claude Code is told of. Told of less, it compacts at every turn and gives up.
Told of none, it compacts when the proxy refuses a prompt."""
_SMALL = ["--bare", "--tools", "Bash", "--system-prompt", SMALL_PROMPT]


def package() -> Package:
    return for_this_machine("Claude Code", _BUILDS)


def install() -> None:
    package().install()


def command(launch: Launch) -> Command:
    patience_ms = str(launch.patience_s * 1000)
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
    if launch.context >= _LEAST_WINDOW:
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(launch.context)
    argv = [f"{HARNESS_FOLDER}/claude", "-p", "--model", MODEL_NAME, "--output-format", "json"]
    allowed = ["Bash", "Read", "Write", "Edit", "Agent", *(f"mcp__{name}" for name in launch.mcp_servers)]
    argv += [
        "--permission-mode",
        "dontAsk",
        "--allowedTools",
        ",".join(allowed),
        "--mcp-config",
        f"{launch.home}/mcp.json",
    ]
    if launch.small:
        argv += _SMALL
    return Command(
        argv,
        env=env,
        stdin=launch.prompt.encode(),
        home={"mcp.json": json_file({"mcpServers": launch.mcp_table(typed_url)})},
        mounts={HARNESS_FOLDER: str(package().folder)},
    )
