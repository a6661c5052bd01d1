"""Train tickets: book, compare fares, cancel."""

import random
from itertools import permutations

from clawtree.bench.gui_tasks.apps.app import AppTask, MockApp, Record, Step, answer_is, back, equals, reply, tap, write
from clawtree.bench.gui_tasks.apps.shipped.people import people, share
from clawtree.bench.tasks.shell_families import Split

_CITIES = """Amsterdam Berlin Bologna Brussels Cologne Dresden Geneva Hamburg Krakow London Lyon Madrid Milan Munich
Oslo Paris Prague Porto Rome Vienna Seville Warsaw Zurich Turin"""
_DAYS = ["Today", "Tomorrow", "Friday", "Saturday"]
_SEATS = ["Standard", "First"]
_NEW_TICKET = "t100"


def _world(draws: random.Random, split: Split, stations: list[str] | None = None) -> Record:
    stations = stations or sorted(draws.sample(share(_CITIES.split(), split), 6))
    numbers = iter(draws.sample(range(100, 1000), 300))
    timetable = []
    for origin, destination in permutations(stations, 2):
        count = draws.randint(4, 6)
        minutes = draws.randrange(60, 200, 5)
        starts = sorted(draws.sample(range(6 * 60, 20 * 60, 15), count))
        for start, cents in zip(starts, draws.sample(range(1900, 9900, 50), count), strict=True):
            times = {"leaves": _clock(start), "arrives": _clock(start + minutes + draws.randrange(0, 15, 5))}
            timetable.append({"id": f"IC{next(numbers)}", "from": origin, "to": destination, "cents": cents, **times})
    tickets = [
        {"id": f"t{number}", "train": draws.choice(timetable)["id"], "passenger": name, "status": "Paid"}
        | {"day": draws.choice(_DAYS), "seat": draws.choice(_SEATS)}
        for number, name in enumerate(people(draws, split, draws.randint(3, 12)))
    ]
    return {"stations": stations, "days": _DAYS, "timetable": timetable, "tickets": tickets}


def _everyday_world(draws: random.Random, split: Split) -> Record:
    return _world(draws, split, ["Amsterdam", "Berlin", "Brussels", "London", "Munich", "Paris"]) | {"tickets": []}


def _clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"


def _route(draws: random.Random, world: Record) -> list[Record]:
    ends = draws.sample(world["stations"], 2)
    return [train for train in world["timetable"] if [train["from"], train["to"]] == ends]


def _search(train: Record, day: str) -> list[Step]:
    days = [] if day == _DAYS[0] else [f"day-{day}"]
    return tap("from", f"station-{train['from']}", "to", f"station-{train['to']}", *days, "find")


def _buy(train: Record, day: str, seat: str, name: str) -> list[Step]:
    choice = tap(f"train-{train['id']}")
    if seat == "First":
        choice += tap("seat-First")
    return [*_search(train, day), *choice, *write("passenger", name), *tap("continue", "pay")]


def _booking(draws: random.Random, split: Split, cheapest: bool) -> AppTask:
    world = _world(draws, split)
    trains = _route(draws, world)
    if cheapest:
        train, other = sorted(trains, key=lambda each: each["cents"])[:2]
    else:
        train, other = draws.sample(trains, 2)
    day = draws.choice(_DAYS)
    seat = draws.choice(_SEATS)
    name = people(draws, split, 1)[0]
    wanted = {"train": train["id"], "day": day, "seat": seat, "passenger": name}
    on_the_train = f"tickets[?id={_NEW_TICKET}][?train={train['id']}][0]"
    which = "the cheapest train" if cheapest else f"the {train['leaves']} train"
    when = day.lower() if day in _DAYS[:2] else f"on {day}"
    return AppTask(
        f"Buy a {seat.lower()} class ticket for {name} on {which} from {train['from']} to {train['to']} {when}.",
        [
            *(equals(key, f"{on_the_train}.{key}", value) for key, value in wanted.items()),
            {"name": "not cancelled", "path": f"{on_the_train}.status", "op": "ne", "value": "Cancelled"},
        ],
        _buy(train, day, seat, name),
        world,
        changes=["tickets.+"],
        misses=[_buy(other, day, seat, name)],
        max_steps=25,
    )


def _fare(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    train = draws.choice(_route(draws, world))
    question = f"What is the standard fare of the {train['leaves']} train from {train['from']} to {train['to']}?"
    price = train["cents"] / 100
    solution = [*_search(train, _DAYS[0]), *reply(f"{price:.2f}")]
    return AppTask(f"{question} Answer with the amount alone.", [answer_is(price)], solution, world, max_steps=15)


def _cancel(draws: random.Random, split: Split) -> AppTask:
    world = _world(draws, split)
    ticket, other = draws.sample(world["tickets"], 2)

    def cancel(each: Record) -> list[Step]:
        return tap("tab-tickets", f"ticket-{each['id']}", "cancel", "confirm")

    return AppTask(
        f"Cancel the ticket of {ticket['passenger']}.",
        [equals("cancelled", f"tickets[?id={ticket['id']}][0].status", "Cancelled")],
        cancel(ticket),
        world,
        changes=[f"tickets.{ticket['id']}.status"],
        misses=[[*cancel(other), *back(), *cancel(ticket)]],
        max_steps=12,
    )


APP = MockApp(
    {
        "book": lambda draws, split: _booking(draws, split, cheapest=False),
        "cheapest": lambda draws, split: _booking(draws, split, cheapest=True),
        "fare": _fare,
        "cancel": _cancel,
    },
    _everyday_world,
)
