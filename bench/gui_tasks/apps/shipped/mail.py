"""A mail client at desktop size: archive, star, reply, and look something up."""

import random

from clawtree.bench.gui_tasks.apps.app import (
    DESKTOP,
    AppTask,
    MockApp,
    Record,
    Step,
    answer_is,
    equals,
    reply,
    tap,
    write,
)
from clawtree.bench.gui_tasks.apps.shipped.people import people
from clawtree.bench.tasks.shell_families import WORDS, Split

_KINDS = ("budget", "review", "launch", "workshop", "report")
_REPLIES = ("Count me in", "I will be ten minutes late", "Ça marche, merci", "好的 👍")


def _world(draws: random.Random, split: Split) -> Record:
    senders = people(draws, split, 6)
    count = draws.randint(12, 18)
    messages = []
    for number, word in enumerate(draws.sample(WORDS[split], count)):
        subject = f"{word.title()} {draws.choice(_KINDS)}"
        room = draws.choice(WORDS[split]).title()
        text = f"Hello, we meet about the {subject} at {draws.randint(9, 16)}:30. I have booked the room {room}."
        messages.append(
            {"id": f"m{number}", "person": senders[number % 6], "subject": subject, "text": text, "folder": "inbox"}
        )
    draws.shuffle(messages)
    return {"messages": [each | {"date": f"{28 - at} May", "starred": False} for at, each in enumerate(messages)]}


def _archive(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    message = draws.choice(world["messages"])
    return AppTask(
        f'Archive the message "{message["subject"]}".',
        [equals("archived", f"messages[?id={message['id']}][0].folder", "archive")],
        tap(f"open-{message['id']}", "to-archive"),
        world,
        changes=[f"messages.{message['id']}.folder"],
        misses=[tap(f"open-{message['id']}", "to-bin")],
        max_steps=10,
    )


def _star(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    person = draws.choice(world["messages"])["person"]
    ids = [each["id"] for each in world["messages"] if each["person"] == person]
    other = next(each["id"] for each in world["messages"] if each["person"] != person)
    return AppTask(
        f"Star every message from {person}.",
        [equals(f"starred {each}", f"messages[?id={each}][0].starred", True) for each in ids],
        tap(*(f"star-{each}" for each in ids)),
        world,
        changes=[f"messages.{each}.starred" for each in ids],
        misses=[tap(*(f"star-{each}" for each in [other, *ids]))],
        max_steps=12,
    )


def _reply(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    (message, other) = draws.sample(world["messages"], 2)
    text = draws.choice(_REPLIES)
    sent = f"messages[?folder=sent][?person={message['person']}][?subject=Re: {message['subject']}]"

    def answer(each: Record) -> list[Step]:
        return [*tap(f"open-{each['id']}", "reply"), *write("text", text), *tap("send")]

    return AppTask(
        f'Reply to the message "{message["subject"]}" with exactly: {text}',
        [equals("replied", f"{sent}[0].text", text)],
        answer(message),
        world,
        changes=["messages.+"],
        misses=[answer(other)],
        max_steps=14,
    )


def _room(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    message = draws.choice(world["messages"])
    room = message["text"].split()[-1].rstrip(".")
    question = f"Which room is booked for the {message['subject']}? Answer with its name alone."
    return AppTask(question, [answer_is(room)], [*tap(f"open-{message['id']}"), *reply(room)], world, max_steps=10)


APP = MockApp({"archive": _archive, "star": _star, "reply": _reply, "room": _room}, _world, DESKTOP)
