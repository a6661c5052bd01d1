"""The persona generator: a kind of user, a topic and three operations make a spec."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from clawtree.bench.suite.tasks import CATEGORIES
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import parse_json, table, text
from clawtree.core.reading.json_records import records
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.disk import not_utf8, read_text
from clawtree.synth.client import WriterModel
from clawtree.synth.generators.base import TaskSpec
from clawtree.synth.generators.static import StaticGenerator
from clawtree.synth.generators.taxonomy import OPERATIONS, TOPICS
from clawtree.synth.journal import SynthesisJournal

SHIPPED = Path(__file__).with_name("personas.txt")
MAX_PERSONA_CHARS = 4000
_JSON = (".json", ".jsonl", ".ndjson")


class PersonaGenerator(StaticGenerator):
    """Makes specs from personas and the taxonomy. Each depends only on the seed and its number."""

    name = "persona"

    def __init__(self, personas: Sequence[str], seed: int, rubrics: bool) -> None:
        super().__init__(seed, rubrics)
        self._personas = random.Random(derive_seed(seed, "personas")).sample(personas, len(personas))

    async def specs(
        self, count: int, journal: SynthesisJournal, model: WriterModel, concurrency: int
    ) -> Sequence[TaskSpec]:
        return [self._spec(number) for number in range(count)]

    def summary(self) -> dict[str, int]:
        return {"personas": len(self._personas)}

    def _spec(self, number: int) -> TaskSpec:
        """Return one spec. Personas and categories take turns, so that a small set is even too."""
        rng = random.Random(derive_seed(self._seed, self.name, number))
        persona = self._personas[number % len(self._personas)]
        group = random.Random(derive_seed(self._seed, "round", number // len(TOPICS))).sample(list(TOPICS), len(TOPICS))
        category = group[number % len(TOPICS)]
        topic = rng.choice(TOPICS[category])
        operations = [rng.choice(OPERATIONS[kind]) for kind in rng.sample(list(OPERATIONS), 3)]
        lines = [
            f"The user: {persona}",
            f"The kind of work, to be bent until it fits this user's life: {topic}",
            f"It must make the agent: {'; '.join(operations)}",
        ]
        origin = {"persona": persona, "topic": topic, "operations": operations}
        return TaskSpec(f"{self.name}-{number:05d}", "\n".join(lines), CATEGORIES[category], origin)


def read_personas(path: Path) -> list[str]:
    """Read personas from text with one on each line, or from JSON whose values are strings or have a `persona`."""
    require(path.is_file(), f"--personas {path} is not a file; give one with a persona on each line")
    suffix = path.suffix.lower()
    require(suffix in ("", ".txt", *_JSON), f"{path} is in no known format; save the personas as .txt or .jsonl")
    personas = []
    for line, value in _json_values(path) if suffix in _JSON else _lines(path):
        persona = " ".join(value.split())
        where = f"{path}, line {line}"
        size = len(persona)
        require(size <= MAX_PERSONA_CHARS, f"{where} has {size} characters; shorten it to {MAX_PERSONA_CHARS}")
        if "\0" in persona:
            raise not_utf8(path, line)
        if persona:
            personas.append(persona)
    require(personas, f"{path} holds no persona; write one on each line")
    return list(dict.fromkeys(personas))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.lstrip().startswith("#"):
            yield number, line


def _json_values(path: Path) -> Iterator[tuple[int, str]]:
    try:
        for record, source in records(path):
            where = f"{path}, line {record.line}"
            plain = source.isascii()  # Otherwise it is read again, strictly.
            value = parse_json(path, source if plain else record.text(), record.line)
            fields = {"persona": value} if isinstance(value, str) else table(where, "a persona", value)
            yield record.line, text(where, fields, "persona", "the user's role")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; flatten it") from None
