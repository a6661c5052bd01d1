"""`clawtree assistant`."""

import asyncio
import importlib.util
import json
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clawtree.assistant.gateways import GATEWAYS, TOKEN_VARIABLE
from clawtree.assistant.one_time_codes import SECRET_VARIABLE, OneTimeCodes
from clawtree.assistant.options import DEVICES, Options
from clawtree.bench.encoders import DEFAULT_ENCODER
from clawtree.cli import memory
from clawtree.cli.memory import DEFAULT_USER, Embedder, Store, User, open_memory
from clawtree.cli.words import AsJson, Words, bind, report, settings_from
from clawtree.core.disk import user_path
from clawtree.core.errors import chosen, require, require_plain_key
from clawtree.jobs.settings import Settings

if TYPE_CHECKING:
    from clawtree.assistant.assistant import Assistant

MIN_TOKEN_CHARS = 16
LAST_WAIT_S = 5
_ONLY_CHECK = object()
app = typer.Typer(
    help="Have a model work your own device, from a terminal or a chat.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(memory.app, name="memory")
log = logging.getLogger(__name__)

Device = Annotated[str | None, typer.Option(metavar="KIND", help=f"One of: {', '.join(DEVICES)}.")]
Open = Annotated[str | None, typer.Option("--open", metavar="URL", help="Use a browser, on this page or mock app.")]
Practice = Annotated[
    str | None, typer.Option(metavar="TASKS", help="Start from the first of these tasks, and report its verifier.")
]
Shortcuts = Annotated[Path | None, typer.Option(metavar="FILE", help="The commands and links that it may use.")]
Record = Annotated[Path | None, typer.Option(metavar="DIR", help="Consent to keeping episodes there, for `sft`.")]
Patience = Annotated[float, typer.Option(metavar="SECONDS", help="After this wait, no answer means no.")]
Trust = Annotated[bool, typer.Option("--trust-unlabelled", help="Do not ask before touching what has no label.")]


@app.command()
def run(
    task: str,
    words: Words = None,
    device: Device = None,
    page: Open = None,
    practice: Practice = None,
    shortcuts: Shortcuts = None,
    record: Record = None,
    patience: Patience = Options.patience_s,
    trust_unlabelled: Trust = False,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = DEFAULT_ENCODER,
    screenshot: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the final screen as a PNG.")] = None,
    as_json: AsJson = False,
) -> None:
    """Carry out one task with model=DIR or endpoint=URL. It exits with 1 unless the task is done."""
    from clawtree.assistant.assistant import Assistant
    from clawtree.assistant.terminal import attend

    options = Options(device, page, practice, shortcuts, record, patience, trust_unlabelled)
    picture = screenshot and user_path(screenshot)
    writable = not picture or (os.access(picture.parent, os.W_OK) and not picture.is_dir())
    require(writable, f"--screenshot {screenshot} cannot be written; name a file in a folder that exists")
    with open_memory(store, user, embedder) as facts:
        assistant = Assistant(_settings(words), options, facts)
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
    words: Words = None,
    http: Annotated[
        bool, typer.Option("--http", help=f"On host and port, with the token in {TOKEN_VARIABLE}.")
    ] = False,
    device: Device = None,
    page: Open = None,
    practice: Practice = None,
    shortcuts: Shortcuts = None,
    record: Record = None,
    patience: Patience = Options.patience_s,
    trust_unlabelled: Trust = False,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = DEFAULT_ENCODER,
) -> None:
    """Serve one user's assistant by MCP, on the standard streams or over HTTP."""
    require(importlib.util.find_spec("mcp"), "the MCP SDK is missing; run: pip install 'clawtree[assistant]'")
    from clawtree.assistant.assistant import Assistant
    from clawtree.assistant.server import build_server, serve_http

    settings, secret = _settings(words), os.environ.pop(SECRET_VARIABLE, None)
    codes, token = None if secret is None else OneTimeCodes(secret), _token() if http else ""
    options = Options(device, page, practice, shortcuts, record, patience, trust_unlabelled)
    with open_memory(store, user, embedder) as facts:
        assistant = Assistant(settings, options, facts)
        server = build_server(assistant, codes)
        if context.obj is _ONLY_CHECK:
            return
        if not http:
            return _until_stopped(assistant, server.run_stdio_async)
        with bind(settings.host, settings.port) as listener:
            listener.listen()
            log.info("Serving on http://%s:%d/mcp (Ctrl-C stops it)", settings.host, settings.port)
            _until_stopped(assistant, lambda: serve_http(server, listener, token))


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def connect(
    context: typer.Context,
    gateway: Annotated[str, typer.Argument(metavar="nanobot|openclaw")],
    install: Annotated[bool, typer.Option("--install", help="Write it into the gateway's configuration.")] = False,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="That file, if it is not the usual one.")] = None,
    url: Annotated[str | None, typer.Option(help="Of a running `serve --http`, in place of starting one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print or install a chat gateway's configuration. All other words are passed to `serve`."""
    kind = GATEWAYS[chosen("gateway", gateway, GATEWAYS)]
    require(install or not config, "--config names the file to write; add --install")
    require(not (url and context.args), "--url names a server that has its own settings; leave the other words out")
    require("--http" not in context.args, "a gateway does not start an HTTP server; start it yourself, and give --url")
    entry = kind.reached(url) if url else kind.started(["assistant", "serve", *context.args])
    if not url:
        app(["serve", *context.args], prog_name="clawtree assistant", standalone_mode=False, obj=_ONLY_CHECK)
    if not install:
        return print(json.dumps(kind.merged(entry, {}), indent=2))
    kind.install(entry, path := user_path(config or kind.config))
    report({"installed": str(path)}, as_json)
    log.info("Restart the gateway. Everyone whom it lets in can use the device, so allow one person alone.")


@app.command()
def evolve(library: Path, words: Words = None, as_json: AsJson = False) -> None:
    """Learn skills on tasks=SET with judge=URL, and keep them unless the score on tasks.heldout=SET falls."""
    from clawtree.assistant import evolution

    settings = settings_from(words or [])
    with redirect_stdout(sys.stderr), evolution.evaluating() as evaluate:
        outcome = evolution.evolve(user_path(library).absolute(), settings, evaluate)
    report(outcome if as_json else outcome | {"written": ", ".join(outcome["written"]) or "nothing"}, as_json)


def _settings(words: list[str] | None) -> Settings:
    """A recipe's temperature is for training. Only the command line raises this one."""
    words = words or []
    named = any(word.lower().startswith("sampling.temperature") for word in words)
    return settings_from(words if named else [*words, "sampling.temperature=0"])


def _until_stopped(assistant: "Assistant", work: Callable[[], Awaitable[Any]]) -> None:
    """A first Ctrl-C or SIGTERM gives the device back. A second one does not wait for that."""

    async def main() -> None:
        loop, working = asyncio.get_running_loop(), asyncio.ensure_future(work())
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
        if not (await asyncio.wait([working], timeout=LAST_WAIT_S))[0]:
            os._exit(0)  # The SDK reads standard input in a thread, which nothing but more input can end.
        if not working.cancelled():
            working.result()

    asyncio.run(main())


def _token() -> str:
    token = os.environ.pop(TOKEN_VARIABLE, "").strip()
    require_plain_key(TOKEN_VARIABLE, token)
    fix = f"export a secret of {MIN_TOKEN_CHARS} characters or more, which the gateway then sends as a bearer token"
    require(len(token) >= MIN_TOKEN_CHARS, f"{TOKEN_VARIABLE} is missing or short; {fix}")
    return token
