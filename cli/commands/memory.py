"""The `clawtree assistant memory` commands."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clawtree.cli.arguments import AsJson, print_json, report
from clawtree.cli.group import Commands
from clawtree.core.errors import require
from clawtree.core.storage.disk import user_path
from clawtree.jobs.reporting.terminal import printable

if TYPE_CHECKING:
    from clawtree.assistant.memory.store import Memory

DEFAULT_USER = "default"
_HELP = """Manage what the assistant knows of a user.

\b
Examples:
  clawtree assistant memory add "I take coffee without sugar"
  clawtree assistant memory list
"""

app = Commands(_HELP)

User = Annotated[str, typer.Option(metavar="NAME", help="Whose memory.")]
Store = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="The memory's SQLite file. The default is under ~/.local/share/clawtree."),
]
Embedder = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The sentence encoder, as a Hugging Face name or a folder. The default is all-MiniLM-L6-v2.",
    ),
]


def open_memory(store: Path | None, user: str, embedder: str | None = None) -> "closing[Memory]":
    """Open a user's memory. `store` is the SQLite file, or a folder to hold it."""
    from clawtree.assistant.memory.store import Memory, default_store
    from clawtree.core.encoders import DEFAULT_ENCODER

    path = user_path(store or default_store())
    return closing(Memory(path / default_store().name if path.is_dir() else path, user, embedder or DEFAULT_ENCODER))


@app.command()
def add(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The fact, in a sentence.")],
    replaces: Annotated[list[int] | None, typer.Option(metavar="ID", help="A memory that this one corrects.")] = None,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = None,
    as_json: AsJson = False,
) -> None:
    """Remember one fact.

    \b
    Example:
      clawtree assistant memory add "I take coffee without sugar"
    """
    with open_memory(store, user, embedder) as memory:
        report(asdict(memory.add([text], replaces or ())[0]), as_json)


@app.command()
def search(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="A question, or some words.")],
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many to show.")] = 5,
    user: User = DEFAULT_USER,
    store: Store = None,
    embedder: Embedder = None,
    as_json: AsJson = False,
) -> None:
    """Show the facts that are nearest in meaning.

    \b
    Example:
      clawtree assistant memory search "How do I like my espresso?"
    """
    with open_memory(store, user, embedder) as memory:
        found = memory.search(query, limit)
    if as_json:
        return print_json([{"text": fact.text, "score": round(score, 4)} for fact, score in found])
    for fact, score in found:
        print(f"{fact.id:>5}  {score:5.2f}  {printable(fact.text)}")


@app.command("list")
def list_facts(user: User = DEFAULT_USER, store: Store = None, as_json: AsJson = False) -> None:
    """Show every fact, with its id.

    \b
    Example:
      clawtree assistant memory list
    """
    with open_memory(store, user) as memory:
        facts = memory.facts()
    if as_json:
        return print_json(list(map(asdict, facts)))
    for fact in facts:
        print(f"{fact.id:>5}  {fact.added[:10]}  {printable(fact.text)}")


@app.command()
def forget(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[ID|TEXT]...", help="As `memory list` shows them.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All of this user's facts.")] = False,
    user: User = DEFAULT_USER,
    store: Store = None,
    as_json: AsJson = False,
) -> None:
    """Erase facts from the file, by id or by their whole text.

    \b
    Example:
      clawtree assistant memory forget "I take coffee without sugar"
    """
    require(bool(names) != everything, "say what to forget: either ids, as `memory list` shows them, or --all")
    with open_memory(store, user) as memory:
        chosen = set(map(memory.id_of, names)) if names else {fact.id for fact in memory.facts()}
        memory.forget(chosen)
    report({"forgotten": len(chosen)}, as_json)


@app.command()
def export(user: User = DEFAULT_USER, store: Store = None, as_json: AsJson = False) -> None:
    """Print all of a user's facts as JSON.

    \b
    Example:
      clawtree assistant memory export --user ada
    """
    from clawtree.assistant.memory.store import VERSION

    with open_memory(store, user) as memory:
        print_json({"version": VERSION, "user": user, "memories": list(map(asdict, memory.facts()))})
