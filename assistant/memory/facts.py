"""Recalling facts before a task, and learning new ones after it."""

import asyncio
import re
from collections.abc import Sequence

from clawtree.assistant.memory.store import MAX_CHARS, Fact, Memory
from clawtree.assistant.writer import NoteWriter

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
    """Return the facts nearest to a goal, as advice for the agent."""
    facts = sorted(await _related(memory, goal), key=lambda fact: (fact.added, fact.id))
    heading = "What is known of the user. Where two lines disagree, the later holds, and the task goes before both:"
    return "\n".join([heading, *(f"- {fact.text}" for fact in facts)]) if facts else ""


async def learn(memory: Memory, writer: NoteWriter, said: Sequence[str]) -> None:
    """Have a model note lasting facts from what the user said, and erase the facts that those correct.

    The model is shown nothing from the screen, so a page cannot plant a memory. Lines that look like a password, a code
    or a card number are dropped. A model that was fine-tuned on actions alone writes no notes.
    """
    known = {fact.id: fact.text for text in said for fact in await _related(memory, text)}
    notes = "\n".join(f"{id}: {text}" for id, text in known.items()) or "None."
    reply = await writer.write(_INSTRUCTIONS, f"Notes so far:\n{notes}\n\nThe person said:\n" + "\n".join(said))
    lines = [(id, text) for id, text in _LINE.findall(reply) if _is_worth_keeping(text)][:MAX_LEARNT]
    corrected = {int(id) for id, _ in lines if id} & set(known)
    if lines:
        await asyncio.to_thread(memory.add, [text for _, text in lines], corrected)


def _is_worth_keeping(text: str) -> bool:
    echoes_the_form = text.strip() == "the sentence"  # A weak model does.
    return len(text) <= MAX_CHARS and not _SECRET.search(text) and not echoes_the_form


async def _related(memory: Memory, text: str) -> list[Fact]:
    return [fact for fact, score in await asyncio.to_thread(memory.search, text, RECALLED) if score >= MIN_SCORE]
