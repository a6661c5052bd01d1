"""Writing a task from a brief: first its request and workspace, then its checker, solution and rubric."""

from dataclasses import dataclass, field, replace

from clawtree.bench.formats.clawgym import folder as clawgym
from clawtree.bench.formats.clawgym.entry import Entry
from clawtree.core.reading.fields import Fields
from clawtree.core.sandboxing import Files
from clawtree.synth import parts, prompts
from clawtree.synth.author import REPAIR, Author, Question
from clawtree.synth.folders import as_files
from clawtree.synth.routes.route import Brief, Draft, Gates

_SCENE = ("prompt", "files")
_SCORING = ("checker", "solution", "rubric")


@dataclass(frozen=True)
class StaticDraft:
    prompt: str
    files: dict[str, str]
    takes_rubric: bool
    checker: str = ""
    solution: str = ""
    rubric: list[Fields] = field(default_factory=list)

    def shown(self) -> Fields:
        return {key: getattr(self, key) for key in (*_SCENE, *_SCORING) if getattr(self, key) or key == "files"}

    def folder(self, brief: Brief, origin: Fields) -> Files:
        entry = {
            "format_version": 1,
            "task_id": brief.id,
            "user_query": self.prompt,
            "metadata": {"category": brief.category, "synthesis": origin},
            **({"rules": self.rubric} if self.rubric else {}),
        }
        texts = {
            clawgym.MARKER: prompts.as_json(entry) + "\n",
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


class StaticRoute:
    def __init__(self, seed: int, rubrics: bool) -> None:
        self._seed = seed
        self._rubrics = rubrics

    async def write(self, brief: Brief, author: Author, gates: Gates) -> Draft:
        scene = await author.write(
            Question("scene", prompts.scene(brief.text), _SCENE, lambda fields: _read_scene(fields, self._rubrics))
        )
        await gates.require_new(scene.prompt)
        text = prompts.scoring(scene.shown(), self._rubrics)
        return await author.write(Question("scoring", text, _SCORING, scene.revised))


def _read_scene(fields: Fields, takes_rubric: bool) -> StaticDraft:
    return StaticDraft(parts.read_prompt(fields), parts.read_files(fields.get("files")), takes_rubric)
