"""The skill generator: one skill, and up to three that may support it, make a spec."""

import logging
import os
import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from clawtree.bench.suite.tasks import CATEGORIES
from clawtree.core.errors import InputError, require
from clawtree.core.reading.fields import Fields, encodable, text
from clawtree.core.reading.front_matter import split_front_matter
from clawtree.core.seeds import derive_seed
from clawtree.core.storage.disk import not_utf8, read_text
from clawtree.core.strings import closest_match
from clawtree.jobs.plan.digests import digest
from clawtree.synth import prompts
from clawtree.synth.author import Author, Question, Rejected
from clawtree.synth.client import WriterModel
from clawtree.synth.concurrency import run_concurrently
from clawtree.synth.generators.base import TaskSpec
from clawtree.synth.generators.static import StaticGenerator
from clawtree.synth.journal import SynthesisJournal
from clawtree.synth.replies import flag

MAX_SKILL_CHARS = 16_000
MAX_SUMMARY_CHARS = 2000
MAX_SUPPORTING = 3
_SECRET = re.compile(r"(?i:primaryEnv)|\b[A-Z][A-Z0-9_]*_(KEY|TOKEN|SECRET|PASSWORD)\b")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Skill:
    name: str
    text: str


@dataclass(frozen=True)
class Screened:
    """The verdict on one skill. A `usable` one also has a summary and a category."""

    verdict: str
    summary: str = ""
    category: str = ""


class SkillGenerator(StaticGenerator):
    """Makes specs from `SKILL.md` files, once the model has screened and summarised them."""

    name = "skill"

    def __init__(self, skills: Sequence[Skill], seed: int, rubrics: bool) -> None:
        super().__init__(seed, rubrics)
        self._skills = sorted(skills, key=lambda skill: derive_seed(seed, skill.name))
        self._screened: dict[Skill, Screened] = {}

    async def specs(
        self, count: int, journal: SynthesisJournal, model: WriterModel, concurrency: int
    ) -> Sequence[TaskSpec]:
        """Screen as many skills as the drafts can use, and return the specs."""

        async def screen(skill: Skill) -> None:
            self._screened[skill] = await _screen(skill, Author(f"screening-{digest(skill.text)}", journal, model))

        wanted = max(count, 1 + MAX_SUPPORTING)
        while batch := self._skills[len(self._screened) :][: wanted - len(self._usable())]:
            log.info("Screening %d skills", len(batch))
            await run_concurrently(batch, screen, lambda: concurrency)
        usable = self._usable()
        verdicts = ", ".join(f"{name}: {n}" for name, n in self.summary().items())
        require(usable, f"no skill can be used ({verdicts}); give some that are text-only and need no credentials")
        return [self._spec(number, usable) for number in range(count)]

    def summary(self) -> dict[str, int]:
        verdicts = Counter(screened.verdict for screened in self._screened.values())
        kinds = ("usable", "needs_credentials", "not_text_only", "no_verdict")
        return {"skills": len(self._skills), **{kind: verdicts[kind] for kind in kinds}}

    def _usable(self) -> list[Skill]:
        return [
            skill for skill in self._skills if skill in self._screened and self._screened[skill].verdict == "usable"
        ]

    def _spec(self, number: int, usable: Sequence[Skill]) -> TaskSpec:
        rng = random.Random(derive_seed(self._seed, self.name, number))
        primary = usable[number % len(usable)]
        drawn = rng.sample(usable, min(rng.randint(0, MAX_SUPPORTING), len(usable)))
        supporting = [skill for skill in drawn if skill is not primary]
        lines = [
            f"The work must call for this know-how: {self._screened[primary].summary}",
            *(f"Where it fits naturally, also for this: {self._screened[skill].summary}" for skill in supporting),
            "The agent has not been taught any of it. So the request or a file states each rule that the result rests "
            "on, and neither mentions a skill or its programs.",
        ]
        origin = {"skill": primary.name, "supporting_skills": [skill.name for skill in supporting]}
        return TaskSpec(f"{self.name}-{number:05d}", "\n\n".join(lines), self._screened[primary].category, origin)


def read_skills(folder: Path) -> list[Skill]:
    """Read every `SKILL.md` under a folder. Of several copies, the first counts."""
    require(folder.is_dir(), f"--skills {folder} is not a folder; give one that has SKILL.md files, at any depth")
    skills: dict[str, Skill] = {}
    for path in _find(folder):
        # Its text goes to the endpoint, so a downloaded skill must not be able to link to the user's own files.
        plain = path.is_file() and path.resolve().name.lower() == "skill.md"
        require(plain, f"{path} is no ordinary file, or a link to another kind of file; put a copy in its place")
        content = read_text(path).strip()
        require(content, f"{path} is empty; describe the skill, or remove the file")
        if "\0" in content:
            raise not_utf8(path)
        name = path.parent.relative_to(folder).as_posix() if path.parent != folder else folder.resolve().name
        skills.setdefault(content, Skill(encodable(name), content[:MAX_SKILL_CHARS]))
    require(skills, f"{folder} holds no SKILL.md; give a folder that has some, at any depth")
    return list(skills.values())


def _find(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}")

    seen = set()
    for folder, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:  # Links can form a loop.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(set(folders) - {".git", "node_modules", "__MACOSX"})
        yield from (Path(folder, name) for name in sorted(files) if name.lower() == "skill.md")


async def _screen(skill: Skill, author: Author) -> Screened:
    front_matter = split_front_matter(skill.text)
    if front_matter and _SECRET.search(front_matter[0]):
        return Screened("needs_credentials")
    keys = ("credentials", "text_only", "category", "summary")
    try:
        return await author.consult(Question("screening", prompts.screening(skill.text, CATEGORIES), keys, _read))
    except Rejected:
        return Screened("no_verdict")


def _read(fields: Fields) -> Screened:
    if flag(fields, "credentials"):
        return Screened("needs_credentials")
    if not flag(fields, "text_only"):
        return Screened("not_text_only")
    category = closest_match(text("the object", fields, "category", "the nearest one").lower(), CATEGORIES)
    summary = text("the object", fields, "summary", "what the skill achieves")[:MAX_SUMMARY_CHARS]
    return Screened("usable", summary, CATEGORIES[category])
