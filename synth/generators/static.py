"""Writing a task from a spec: first its request and workspace, then its checker, solution and rubric."""

from dataclasses import dataclass, field, replace

from clawtree.bench.formats.clawgym.entry import Entry
from clawtree.bench.formats.clawgym.folder import MARKER
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.synth import parts, prompts
from clawtree.synth.author import REPAIR, Author, Question
from clawtree.synth.folders import as_files
from clawtree.synth.generators.base import Draft, EarlyChecks, TaskSpec

_SCENE = ("prompt", "files")
_SCORING = ("checker", "solution", "rubric")


@dataclass(frozen=True)
class StaticDraft:
    """A task without events, as the model has written it so far."""

    prompt: str
    files: dict[str, str]
    takes_rubric: bool
    checker: str = ""
    solution: str = ""
    rubric: list[Fields] = field(default_factory=list)

    def shown(self) -> Fields:
        return {key: getattr(self, key) for key in (*_SCENE, *_SCORING) if getattr(self, key) or key == "files"}

    def folder(self, spec: TaskSpec, origin: Fields) -> Files:
        entry: Fields = {
            "format_version": 1,
            "task_id": spec.id,
            "user_query": self.prompt,
            "metadata": {"category": spec.category, "synthesis": origin},
        }
        if self.rubric:
            entry["rules"] = self.rubric
        texts = {
            MARKER: prompts.as_json(entry) + "\n",
            "reward/check.py": self.checker,
            "solution/solve.sh": self.solution,
            # The agent can change the first copy, so the checker works its answers out from the second.
            **{f"{top}/{path}": text for top in ("input_files", "reward/inputs") for path, text in self.files.items()},
        }
        return as_files(texts)

    def repair(self, findings: str) -> Question[Draft]:
        text = prompts.repair(self.shown(), findings, self.takes_rubric)
        return Question(REPAIR, text, (*_SCENE, *_SCORING), self.revised)

    def revised(self, changes: Fields) -> "StaticDraft":
        fields = self.shown() | changes
        rubric = parts.read_rules(fields.get("rubric")) if self.takes_rubric else []
        Entry("`rubric`", {"user_query": self.prompt, "rules": rubric}, "user_query")
        return replace(
            _read_scene(fields, self.takes_rubric),
            checker=parts.read_python(fields, "checker"),
            solution=parts.read_shell(fields, "solution"),
            rubric=rubric,
        )


class StaticGenerator:
    """The base of the generators that have a whole task written, in two requests."""

    def __init__(self, seed: int, rubrics: bool) -> None:
        self._seed = seed
        self._rubrics = rubrics

    async def write(self, spec: TaskSpec, author: Author, checks: EarlyChecks) -> Draft:
        scene = await author.write(
            Question("scene", prompts.scene(spec.text), _SCENE, lambda fields: _read_scene(fields, self._rubrics))
        )
        await checks.require_new(scene.prompt)
        text = prompts.scoring(scene.shown(), self._rubrics)
        return await author.write(Question("scoring", text, _SCORING, scene.revised))


def _read_scene(fields: Fields, takes_rubric: bool) -> StaticDraft:
    return StaticDraft(parts.read_prompt(fields), parts.read_files(fields.get("files")), takes_rubric)
