"""`clawtree assistant memory`."""

import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from clawtree.assistant.memory import VERSION, Memory, default_store
from clawtree.bench.encoders import DEFAULT_ENCODER
from clawtree.cli.words import AsJson, report
from clawtree.core.disk import user_path
from clawtree.core.errors import require
from clawtree.jobs.terminal import printable

DEFAULT_USER = "default"
app = typer.Typer(help="Manage what the assistant knows of a user.", no_args_is_help=True, rich_markup_mode=None)

User = Annotated[str, typer.Option(metavar="NAME", help="Whose memory.")]
Store = Annotated[
    Path | None, typer.Option(metavar="PATH", help="The SQLite file. The default is under ~/.local/share/clawtree.")
]
Embedder = Annotated[
    str, typer.Option(metavar="NAME", help="The sentence encoder, as a Hugging Face name or a folder.")
]


def open_memory(store: Path | None, user: str, embedder: str = DEFAULT_ENCODER) -> closing[Memory]:
    path = user_path(store or default_store())
    return closing(Memory(path / default_store().name if path.is_dir() else path, user, embedder))


@app.command()
def add(
    text: str,
    replaces: Annotated[list[int] | None, typer.Option(metavar="ID", help="A memory that this one corrects.")] = None,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = DEFAULT_ENCODER,
    as_json: AsJson = False,
) -> None:
    """Remember one fact."""
    with open_memory(store, user, embedder) as memory:
        report(asdict(memory.add([text], replaces or ())[0]), as_json)


@app.command()
def search(
    query: str,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 5,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = DEFAULT_ENCODER,
    as_json: AsJson = False,
) -> None:
    """Show the facts that are nearest in meaning."""
    with open_memory(store, user, embedder) as memory:
        found = memory.search(query, limit)
    if as_json:
        print(json.dumps([{"text": fact.text, "score": round(score, 4)} for fact, score in found], indent=2))
    for fact, score in [] if as_json else found:
        print(f"{fact.id:>5}  {score:5.2f}  {printable(fact.text)}")


@app.command("list")
def list_facts(user: User = DEFAULT_USER, store: Store = None, as_json: AsJson = False) -> None:
    """Show every fact, with its id."""
    with open_memory(store, user) as memory:
        facts = memory.facts()
    if as_json:
        print(json.dumps([asdict(fact) for fact in facts], indent=2))
    for fact in [] if as_json else facts:
        print(f"{fact.id:>5}  {fact.added[:10]}  {printable(fact.text)}")


@app.command()
def forget(
    names: Annotated[list[str] | None, typer.Argument(metavar="[ID|TEXT]...")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All of this user's facts.")] = False,
    user: User = DEFAULT_USER,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Erase facts from the file, by id or by their whole text."""
    require(bool(names) != everything, "say what to forget: either ids, as `memory list` shows them, or --all")
    with open_memory(store, user) as memory:
        chosen = set(map(memory.id_of, names)) if names else {fact.id for fact in memory.facts()}
        memory.forget(chosen)
    report({"forgotten": len(chosen)}, as_json)


@app.command()
def export(user: User = DEFAULT_USER, store: Store = None, as_json: AsJson = False) -> None:
    """Print all of a user's facts as JSON."""
    with open_memory(store, user) as memory:
        report({"version": VERSION, "user": user, "memories": [asdict(fact) for fact in memory.facts()]}, True)
