"""Recalling facts before a task, and learning new ones after it."""

import asyncio
import re
from collections.abc import Sequence

from clawtree.assistant.memory.store import MAX_CHARS, Fact, Memory
from clawtree.assistant.writer import Writer

RECALLED = 5
MIN_SCORE = 0.2
MAX_LEARNT = 8
_LINE = re.compile(r"^[-* \t]*(?:FACT|CORRECTS[ \t]+#?(\d{1,18}))[ \t]*:[ \t]*(\w.*)$", re.MULTILINE | re.IGNORECASE)
_SECRET = re.compile(r"(?i:\b(password|passcode|pin|cvv|cvc|(verification|one-time) code)\b)|密码|验证码|(\d[ -]?){15}")
_INSTRUCTIONS = """You keep the notes of a person's assistant. From what the person said, note what will still be true \
and useful in a month: contacts, habits and preferences. Leave out what concerns this one task, and all passwords, \
codes and card numbers. Write each as one sentence that stands alone, in the person's language, on a line of its own:

FACT: the sentence
CORRECTS 12: the sentence

Use the second form where the sentence makes the note of that number untrue. Repeat no note. If there is nothing to \
note, write NOTHING."""


async def recall(memory: Memory, goal: str) -> str:
    """As advice for the agent."""
    facts = sorted(await _related(memory, goal), key=lambda fact: (fact.added, fact.id))
    heading = "What is known of the user. Where two lines disagree, the later holds, and the task goes before both:"
    return "\n".join([heading, *(f"- {fact.text}" for fact in facts)]) if facts else ""


async def learn(memory: Memory, writer: Writer, said: Sequence[str]) -> None:
    """`said` is the person's own words. Nothing from the screen is shown, so a page cannot plant a memory."""
    known = {fact.id: fact.text for words in said for fact in await _related(memory, words)}
    notes = "\n".join(f"{id}: {text}" for id, text in known.items()) or "None."
    reply = await writer.write(_INSTRUCTIONS, f"Notes so far:\n{notes}\n\nThe person said:\n" + "\n".join(said))
    lines = [line for line in _LINE.findall(reply) if len(line[1]) <= MAX_CHARS and not _SECRET.search(line[1])]
    lines = [line for line in lines if line[1].strip() != "the sentence"][:MAX_LEARNT]  # A weak model echoes the form.
    corrected = {int(id) for id, _ in lines if id} & set(known)
    if lines:
        await asyncio.to_thread(memory.add, [text for _, text in lines], corrected)


async def _related(memory: Memory, text: str) -> list[Fact]:
    return [fact for fact, score in await asyncio.to_thread(memory.search, text, RECALLED) if score >= MIN_SCORE]
