"""A group of commands, with help in plain text."""

from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand


class _Command(TyperCommand):
    """A command whose help shows arguments by their metavars alone.

    Typer's own help would show `{PATH} [[RECIPE] [KEY=VALUE]...]...` and `<list[str]>`, and has no option against it.
    """

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(name for name, _ in self._arguments()), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [each.get_help_record(ctx) for each in self.get_params(ctx) if not isinstance(each, TyperArgument)]
        for title, rows in (("Arguments", self._arguments()), ("Options", options)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        return [(each.metavar or "", each.help or "") for each in self.params if isinstance(each, TyperArgument)]


class Commands(typer.Typer):
    """A group of commands. In a help text, a paragraph that begins with `\\b` keeps its lines."""

    def __init__(self, help_text: str) -> None:
        super().__init__(
            help=help_text,
            add_completion=False,
            no_args_is_help=True,
            pretty_exceptions_enable=False,
            rich_markup_mode=None,
        )

    def command(self, name: str | None = None, **options: Any) -> Any:
        return super().command(name, cls=_Command, **options)
