"""The `clawtree assistant` commands."""

import importlib.util
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clawtree.actors.runtime.listening import bind
from clawtree.assistant.options import DEVICES, Options
from clawtree.cli.arguments import AsJson, SettingsArgs, print_json, report, settings_from
from clawtree.cli.commands import memory
from clawtree.cli.commands.memory import DEFAULT_USER, Embedder, Store, User, open_memory
from clawtree.cli.group import Commands
from clawtree.core.chat.keys import read_key
from clawtree.core.errors import chosen, require
from clawtree.core.storage.disk import user_path

if TYPE_CHECKING:
    from clawtree.assistant.assistant import Assistant
    from clawtree.assistant.safety.pairing import Pairing
    from clawtree.jobs.config.settings import Settings

MIN_TOKEN_CHARS = 16
LAST_WAIT_S = 5
_HELP = """Have a model work your own phone or browser.

Give it a task at the terminal with `run`, or from a chat after `connect`. It needs a vision model, and
`pip install 'clawtree[assistant]'`.

\b
Example:
  clawtree assistant run "Set an alarm for seven" endpoint=http://localhost:8000/v1
"""

app = Commands(_HELP)
app.add_typer(memory.app, name="memory")
log = logging.getLogger(__name__)

Device = Annotated[
    str | None, typer.Option(metavar="KIND", help=f"One of: {', '.join(DEVICES)}. The default is android.")
]
Open = Annotated[str | None, typer.Option("--open", metavar="URL", help="Use a browser, on this page or mock app.")]
Practice = Annotated[
    str | None, typer.Option(metavar="TASKS", help="Start from the first of these tasks, and report its verifier.")
]
Shortcuts = Annotated[Path | None, typer.Option(metavar="FILE", help="The commands and links that it may use.")]
Record = Annotated[Path | None, typer.Option(metavar="DIR", help="Consent to keeping episodes there, for `sft`.")]
Patience = Annotated[float, typer.Option(metavar="SECONDS", help="After this wait, no answer means no.")]
Trust = Annotated[bool, typer.Option("--trust-unlabelled", help="Do not ask before touching what has no label.")]


@dataclass
class _DryRun:
    """Has `serve` only check its arguments, for `connect`."""

    pairing: "Pairing | None" = None
    """The pairing that the server needs and lacks."""


@app.command()
def run(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do, in your own words.")],
    args: SettingsArgs = None,
    device: Device = None,
    page: Open = None,
    practice: Practice = None,
    shortcuts: Shortcuts = None,
    record: Record = None,
    patience: Patience = Options.answer_timeout_s,
    trust_unlabelled: Trust = False,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = None,
    screenshot: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the final screen as a PNG.")] = None,
    as_json: AsJson = False,
) -> None:
    """Carry out one task, and show each step.

    The model is model=DIR or endpoint=URL. It exits with 1 unless the task is done.

    \b
    Examples:
      clawtree assistant run "Set an alarm for seven" endpoint=http://localhost:8000/v1
      clawtree assistant run "Find a train from Paris to Berlin" --open trains \\
          endpoint=http://localhost:8000/v1
    """
    from clawtree.assistant.assistant import Assistant
    from clawtree.assistant.terminal import attend

    options = Options(
        device=device,
        open=page,
        practice=practice,
        shortcuts=shortcuts,
        record=record,
        answer_timeout_s=patience,
        trust_unlabelled=trust_unlabelled,
    )
    picture = screenshot and user_path(screenshot)
    writable = not picture or (os.access(picture.parent, os.W_OK) and not picture.is_dir())
    require(writable, f"--screenshot {screenshot} cannot be written; name a file in a folder that exists")
    with open_memory(store, user, embedder) as facts:
        assistant = Assistant(_settings(args), options, facts)
        _until_stopped(assistant, lambda: attend(assistant.start(task)))
    if assistant.error:
        raise assistant.error
    progress = assistant.find("")
    if picture and progress.screenshot:
        picture.write_bytes(progress.screenshot)
    report({key: value for key, value in progress.report().items() if as_json or key != "last_steps"}, as_json)
    raise typer.Exit({"done": 0, "cancelled": 130}.get(progress.end or "", 1))


@app.command()
def serve(
    context: typer.Context,
    args: SettingsArgs = None,
    http: Annotated[
        bool, typer.Option("--http", help="On host=HOST and port=N, with the token in CLAWTREE_ASSISTANT_TOKEN.")
    ] = False,
    trust_chat: Annotated[
        bool, typer.Option("--trust-chat", help="Take a yes with no code, from a host that asks you before each call.")
    ] = False,
    device: Device = None,
    page: Open = None,
    practice: Practice = None,
    shortcuts: Shortcuts = None,
    record: Record = None,
    patience: Patience = Options.answer_timeout_s,
    trust_unlabelled: Trust = False,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = None,
) -> None:
    """Serve one user's assistant as MCP tools.

    It talks on the standard streams, or over HTTP. The model is model=DIR or endpoint=URL. A yes needs a code from the
    authenticator app that `connect` or `pair` has set up.

    \b
    Example:
      clawtree assistant serve endpoint=http://localhost:8000/v1 --user ada
    """
    _require_extra()
    from clawtree.assistant.assistant import Assistant
    from clawtree.assistant.safety.pairing import SECRET_VARIABLE, Pairing
    from clawtree.assistant.server import build_server, serve_http

    settings = _settings(args)
    token = _token() if http else ""
    pairing = Pairing(user, os.environ.pop(SECRET_VARIABLE, None))
    is_unpaired = not trust_chat and pairing.codes() is None
    options = Options(
        device=device,
        open=page,
        practice=practice,
        shortcuts=shortcuts,
        record=record,
        answer_timeout_s=patience,
        trust_unlabelled=trust_unlabelled,
    )
    with open_memory(store, user, embedder) as facts:
        assistant = Assistant(settings, options, facts)
        server = build_server(assistant, pairing, trust_chat=trust_chat)
        if isinstance(context.obj, _DryRun):
            context.obj.pairing = pairing if is_unpaired else None
            return
        if is_unpaired:
            log.warning("No yes counts until an authenticator app is paired; run: %s", pairing.command)
        if not http:
            return _until_stopped(assistant, server.run_stdio_async)
        with bind(settings.host, settings.port) as listener:
            listener.listen()
            log.info("Serving on http://%s:%d/mcp (Ctrl-C stops it)", settings.host, settings.port)
            _until_stopped(assistant, lambda: serve_http(server, listener, token))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def connect(
    context: typer.Context,
    gateway: Annotated[str, typer.Argument(metavar="nanobot|openclaw", help="The chat gateway that you use.")],
    install: Annotated[bool, typer.Option("--install", help="Write it into the gateway's configuration.")] = False,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="That file, if it is not the usual one.")] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="A running `serve --http`, in place of starting one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Let a chat gateway reach the assistant.

    It prints the gateway's configuration, or installs it. All other arguments are passed to `serve`. The first time,
    it shows the key for your authenticator app, whose codes prove that a yes is yours.

    \b
    Example:
      clawtree assistant connect nanobot endpoint=http://localhost:8000/v1 --user ada
    """
    from clawtree.assistant.gateways import GATEWAYS
    from clawtree.assistant.safety.pairing import SECRET_VARIABLE

    kind = GATEWAYS[chosen("gateway", gateway, GATEWAYS)]
    require(install or not config, "--config names the file to write; add --install")
    require(not (url and context.args), "--url names a server that has its own settings; leave the other arguments out")
    require("--http" not in context.args, "a gateway does not start an HTTP server; start it yourself, and give --url")
    entry = kind.url_entry(url) if url else kind.command_entry(["assistant", "serve", *context.args])
    checked = _DryRun()
    if not url:
        app(["serve", *context.args], prog_name="clawtree assistant", standalone_mode=False, obj=checked)
    if install:
        path = user_path(config or kind.config)
        entry = kind.install(entry, path)
        report({"installed": str(path)}, as_json)
    else:
        print_json(kind.merged(entry, {}))
    if checked.pairing and SECRET_VARIABLE not in entry["env"]:
        checked.pairing.renew()
    if url:
        log.info("A yes needs a code. Run `clawtree assistant pair` where the server runs, if you have not yet.")
    if install:
        log.info("Restart the gateway. Everyone whom it lets in can use the device, so allow one person alone.")


@app.command()
def pair(user: User = DEFAULT_USER) -> None:
    """Set up the authenticator app for a chat.

    It shows a new key, as a QR code too. A yes in a chat needs that app's next code. The codes of any earlier key
    stop working.

    \b
    Example:
      clawtree assistant pair --user ada
    """
    _require_extra()
    from clawtree.assistant.safety.pairing import SECRET_VARIABLE, Pairing

    require(SECRET_VARIABLE not in os.environ, f"{SECRET_VARIABLE} would be used in place of a new key; unset it")
    Pairing(user).renew()


@app.command()
def evolve(
    library: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of skills.")],
    args: SettingsArgs = None,
    as_json: AsJson = False,
) -> None:
    """Learn skills from practice, without training.

    The model practises on tasks=SET, and judge=URL writes skills from that. They are kept unless the score on
    tasks.heldout=SET falls.

    \b
    Example:
      clawtree assistant evolve skills tasks=apps:train tasks.heldout=apps:heldout \\
          tasks.limit=20 endpoint=http://localhost:8000/v1 judge=http://localhost:8001/v1
    """
    from clawtree.assistant.skills import evolution

    settings = settings_from(args)
    with redirect_stdout(sys.stderr), evolution.evaluating() as evaluate:
        outcome = evolution.evolve(user_path(library).absolute(), settings, evaluate)
    report(outcome if as_json else outcome | {"written": ", ".join(outcome["written"]) or "nothing"}, as_json)


def _require_extra() -> None:
    for package in ("mcp", "pyotp", "qrcode"):
        require(importlib.util.find_spec(package), f"{package} is missing; run: pip install 'clawtree[assistant]'")


def _settings(args: list[str] | None) -> "Settings":
    """Load the settings with a temperature of 0, unless the command line sets it. A recipe's is for training."""
    args = args or []
    named = any(arg.lower().startswith("sampling.temperature") for arg in args)
    return settings_from(args if named else [*args, "sampling.temperature=0"])


def _until_stopped(assistant: "Assistant", work: Callable[[], Awaitable[Any]]) -> None:
    """Run `work` until it ends or a signal comes. The first signal gives the device back; a second does not wait."""
    import asyncio

    async def main() -> None:
        loop = asyncio.get_running_loop()
        working = asyncio.ensure_future(work())
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        stop = asyncio.Event()
        for number in numbers:
            loop.add_signal_handler(number, stop.set)
        working.add_done_callback(lambda _: stop.set())
        await stop.wait()
        for number in numbers:
            loop.remove_signal_handler(number)
        working.cancel()
        await assistant.close()
        await asyncio.wait([working], timeout=LAST_WAIT_S)
        if not working.done():
            os._exit(0)  # The SDK reads standard input in a thread, which nothing but more input can end.
        if not working.cancelled():
            working.result()

    asyncio.run(main())


def _token() -> str:
    """Take the bearer token out of the environment, and return it."""
    from clawtree.assistant.gateways import TOKEN_VARIABLE

    token = read_key(TOKEN_VARIABLE)
    os.environ.pop(TOKEN_VARIABLE, None)
    fix = f"export a secret of {MIN_TOKEN_CHARS} characters or more, which the gateway then sends as a bearer token"
    require(len(token) >= MIN_TOKEN_CHARS, f"{TOKEN_VARIABLE} is missing or short; {fix}")
    return token
