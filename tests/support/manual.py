"""Reading the manual's pages, and following them as a newcomer would."""

import functools
import os
import re
import shlex
import sys
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.commands import started

ROOT = Path(__file__).parents[2]
SHELLS = ("sh", "bash", "")


@functools.cache
def tokens(page):
    """The page's blocks, and what is inline in them, in order."""
    blocks = MarkdownIt().enable("table").parse(page.read_text())
    return [token for block in blocks for token in [block, *(block.children or [])]]


def headings(page):
    found = tokens(page)
    return {index: found[index + 1] for index, token in enumerate(found) if token.type == "heading_open"}


def anchors(page):
    """As GitHub makes them."""
    titles = ("".join(child.content for child in heading.children) for heading in headings(page).values())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    for token in tokens(page):
        yield from filter(None, [token.attrGet("href"), token.attrGet("src")])
        if token.type in ("html_block", "html_inline"):
            yield from re.findall(r'(?:href|src)="(.*?)"', token.content)


def spans(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def commands(page, program):
    """The words that follow `program`, wherever it begins a command in a shell block or a code span."""
    blocks = [token.content for token in tokens(page) if token.type == "fence" and token.info in SHELLS]
    for line in "\n".join([*blocks, *spans(page)]).replace("\\\n", " ").splitlines():
        if call := re.search(rf"(?:^|&&|;)\s*(?:[A-Z_]+=\S+ +)*(?:\.venv/bin/)?{program} +(.*)", line):
            try:
                yield shlex.split(call[1], comments=True)
            except ValueError:  # It ends a quote that an earlier line began.
                yield call[1].rstrip("'\"").split()


def follow(page, folder, *sections, online=False):
    """Save the files and run the shell blocks of the sections whose titles begin so. Returns what they printed."""
    found, titles, printed, title, last_span = tokens(ROOT / page), headings(ROOT / page), "", "", None
    assert all(any(each.content.startswith(section) for each in titles.values()) for section in sections)
    if not (folder / ".venv").exists():
        (folder / ".venv").symlink_to(sys.prefix)
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for index, token in enumerate(found):
        title = titles[index].content if index in titles else title
        last_span = token.content if token.type == "code_inline" else last_span
        if token.type != "fence" or not title.startswith(sections):
            continue
        if token.info not in SHELLS:  # A file, whose name comes just before it.
            (folder / last_span).write_text(token.content)
            continue
        with started(folder, "-e", "-c", token.content, program="bash", online=online, env=env) as running:
            output = running.process.communicate()[0].decode()
        print(token.content, running.errors, output, sep="")
        assert running.process.returncode == 0
        printed += output
    return printed
