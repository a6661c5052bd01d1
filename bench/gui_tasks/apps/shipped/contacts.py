"""An address book: add, edit, mark, delete and count contacts."""

import random

from clawtree.bench.gui_tasks.apps.app import AppTask, MockApp, Record, Step, answer_is, back, equals, reply, tap, write
from clawtree.bench.gui_tasks.apps.shipped.people import people
from clawtree.bench.tasks.shell_families import WORDS, Split


def _phone(draws: random.Random) -> str:
    return f"07700 900{draws.randrange(1000):03}"


def _world(draws: random.Random, split: Split) -> Record:
    companies = [f"{word.title()} Ltd" for word in draws.sample(WORDS[split], 4)]
    contacts = [
        {"id": f"c{number}", "name": name, "phone": _phone(draws), "company": draws.choice(companies)}
        | {"favourite": number % 5 == 4}
        for number, name in enumerate(people(draws, split, draws.randint(10, 20)))
    ]
    return {"contacts": contacts}


def _add(draws: random.Random, split: Split) -> AppTask:
    *contacts, new = _world(draws, split)["contacts"]

    def add(phone: str) -> list[Step]:
        fields = [*write("fullname", new["name"]), *write("phone", phone), *write("company", new["company"])]
        return [*tap("add"), *fields, *tap("save")]

    return AppTask(
        f"Add {new['name']} of {new['company']} to my contacts, with the number {new['phone']}.",
        [equals(key, f"contacts[{len(contacts)}].{key}", new[key]) for key in ("name", "phone", "company")],
        add(new["phone"]),
        {"contacts": contacts},
        changes=["contacts.+"],
        misses=[add(new["phone"][:-1]), add(new["phone"]) * 2],
    )


def _renumber(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    contact = world["contacts"][0]
    phone = f"020 7946 0{draws.randrange(1000):03}"
    steps = [*tap("contact-c0", "edit"), *write("phone", phone), *tap("save")]
    return AppTask(
        f"{contact['name']} has a new number: {phone}. Update the contact.",
        [equals("phone", "contacts[?id=c0][0].phone", phone)],
        steps,
        world,
        changes=["contacts.c0.phone"],
        misses=[[*steps, *tap("favourite")]],
        max_steps=15,
    )


def _favourites(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    first, second = world["contacts"][:2]
    return AppTask(
        f"Add {first['name']} and {second['name']} to my favourites.",
        [equals(each["name"], f"contacts[?id={each['id']}][0].favourite", True) for each in (first, second)],
        [*tap("contact-c0", "favourite"), *back(), *tap("contact-c1", "favourite")],
        world,
        changes=["contacts.c0.favourite", "contacts.c1.favourite"],
        misses=[[*tap("contact-c0", "favourite"), *back(), *tap("contact-c2", "favourite")]],
    )


def _delete(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    return AppTask(
        f"Delete {world['contacts'][0]['name']} from my contacts.",
        [{"name": "deleted", "path": "contacts[*].id", "op": "not_contains", "value": "c0"}],
        tap("contact-c0", "delete", "confirm"),
        world,
        changes=["contacts.c0"],
        misses=[tap("contact-c1", "delete", "confirm", "contact-c0", "delete", "confirm")],
        max_steps=12,
    )


def _count(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    company = world["contacts"][0]["company"]
    count = sum(each["company"] == company for each in world["contacts"])
    question = f"How many of my contacts work at {company}? Answer with the number alone."
    return AppTask(question, [answer_is(count)], [*write("search", company), *reply(count)], world, max_steps=10)


APP = MockApp(
    {"add": _add, "renumber": _renumber, "favourites": _favourites, "delete": _delete, "count": _count}, _world
)
