"""The `tasks synth` job: all input is checked, and then Ray starts."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from clawtree.actors.sandbox.bubblewrap.layout import is_visible
from clawtree.actors.sandbox.selection import choose_kind, require_kind
from clawtree.bench.gui_tasks.apps.stored import recognises
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.chat.client import KEY_VARIABLE, Endpoint
from clawtree.core.chat.keys import read_key
from clawtree.core.chat.rate_limiter import RateLimiter
from clawtree.core.encoders import DEFAULT_ENCODER, Encoder
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import writing_to
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import resolve_endpoint, run_coroutine
from clawtree.jobs.plan.scoring import plan_scoring, taking_judge_key
from clawtree.jobs.tasks.local_sandboxes import run_interruptibly
from clawtree.synth.budget import TokenBudget
from clawtree.synth.checks.audit import AuditsDrafts
from clawtree.synth.checks.duplicates import DuplicateFilter
from clawtree.synth.client import ModelClient
from clawtree.synth.generators.base import TaskGenerator
from clawtree.synth.generators.dynamic import DynamicGenerator
from clawtree.synth.generators.personas import SHIPPED, PersonaGenerator, read_personas
from clawtree.synth.generators.skills import SkillGenerator, read_skills
from clawtree.synth.journal import open_journal
from clawtree.synth.pipeline import Pipeline
from clawtree.synth.report import summarise
from clawtree.synth.runner import SynthesisRunner

REPLY_TOKENS = 8192
"""The default of `sampling.max_tokens` here: a reply holds whole files."""
APP_REPLY_TOKENS = 16384
REQUESTS_PER_DRAFT = 3
"""The requests of a draft that needs no repair."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    """The command-line options of `tasks synth`."""

    folder: Path
    drafts: int = 100
    personas: Path | None = None
    skills: Path | None = None
    dynamic: Path | None = None
    apps: Sequence[str] = ()
    """The description of each app to write."""
    failures: str | None = None
    """An evaluation, whose failures the apps are to give practice in."""
    avoid: Sequence[str] = ()
    embedder: str = DEFAULT_ENCODER
    similarity: float = 0.9
    rpm: float | None = None
    token_budget: int | None = None

    def __post_init__(self) -> None:
        for flag, value in {"--drafts": self.drafts, "--rpm": self.rpm, "--token-budget": self.token_budget}.items():
            require(value is None or 0 < value < math.inf, f"{flag} {value} is out of range; give a number above 0")
        require(0 < self.similarity <= 1, f"--similarity {self.similarity} is out of range; give above 0, up to 1")
        flags = [f"--{name}" for name in ("personas", "skills", "dynamic") if getattr(self, name)]
        if self.apps:
            flags.append("--app")
        elif self.failures:
            flags.append("--failures")
        require(all(map(str.strip, self.apps)), "--app is empty; describe the app in a sentence or more")
        require(len(flags) < 2, f"{' and '.join(flags)} are separate generators; run one at a time")
        if self.dynamic:
            own = self.folder.resolve()
            source = self.dynamic.resolve()
            apart = not (own.is_relative_to(source) or source.is_relative_to(own))
            require(apart, f"{self.folder} would hold each task of {self.dynamic} twice; name a folder beside it")
        require(not is_visible(self.folder), f"sandboxes can read {self.folder}; name a home or data folder")

    @property
    def writes_apps(self) -> bool:
        return bool(self.apps or self.failures)


def open_auditors(settings: Settings, scoring: Scoring) -> AbstractContextManager[AuditsDrafts]:
    from clawtree.synth.checks.audit_pool import ray_auditors

    return ray_auditors(settings, scoring)


def load_embedder(name: str) -> Encoder:
    from clawtree.core.embedding import Embedder

    return Embedder(name)


def synthesise(options: Options, settings: Settings) -> dict[str, Any]:
    """Write tasks into `options.folder`, and return the summary that `--json` prints."""
    endpoint = writing_endpoint(settings)
    generator = _generator(options, settings)
    avoided = prompts_of(options.avoid, settings.seed)
    name, _ = resolve_endpoint(endpoint, settings)
    settings.sandbox.name = run_coroutine(choose_kind(settings.sandbox, {}))
    if not settings.ray.address:
        run_coroutine(require_kind(settings.sandbox.name))
    with taking_judge_key() as judge_key:
        scoring = run_coroutine(plan_scoring(settings, judge_key))
        with open_runner(options, settings, endpoint, name, avoided) as runner:
            if settings.verifier.rubrics and not settings.verifier.judge:
                log.info("Without judge=URL, rubrics are reviewed but not audited; verifier.rubrics=false writes none")
            with open_auditors(settings, scoring) as auditor:
                make = Pipeline(runner, generator, auditor).make
                result = run_interruptibly(runner.work(generator, options.drafts, make))
            return summarise(runner.journal, result, generator.summary())


@contextmanager
def open_runner(
    options: Options, settings: Settings, endpoint: Endpoint, name: str, avoided: Sequence[tuple[str, str]]
) -> Iterator[SynthesisRunner]:
    """Lock the folder, read its journal and its earlier tasks, and yield a runner for the model `name`."""
    duplicates = DuplicateFilter(load_embedder(options.embedder), options.similarity)
    with writing_to(options.folder), open_journal(options.folder) as journal:
        _learn_prompts(duplicates, options, avoided, settings.seed)
        budget = TokenBudget(options.token_budget, journal.tokens)
        model = ModelClient(endpoint, name, settings.sampling, RateLimiter(options.rpm), budget)
        concurrency = partial(budget.concurrency, settings.rollouts.concurrency, REQUESTS_PER_DRAFT * model.max_tokens)
        yield SynthesisRunner(options.folder, journal, model, duplicates, concurrency)


def writing_endpoint(settings: Settings) -> Endpoint:
    if not settings.endpoint.url:
        raise InputError("no model is given to write the tasks; add endpoint=URL and model=NAME")
    return Endpoint(settings.endpoint.url, read_key(KEY_VARIABLE))


def _generator(options: Options, settings: Settings) -> TaskGenerator:
    seed = settings.seed
    rubrics = settings.verifier.rubrics
    if options.dynamic:
        return DynamicGenerator(str(options.dynamic))
    if options.skills:
        return SkillGenerator(read_skills(options.skills), seed, rubrics)
    return PersonaGenerator(read_personas(options.personas or SHIPPED), seed, rubrics)


def prompts_of(sources: Sequence[str], seed: int) -> list[tuple[str, str]]:
    """Return the name and the prompt of every task in these sources."""
    found = []
    for source in sources:
        tasks = load_tasks(source, seed)
        found += [(f"{about.id} of {source}", about.prompt) for about in map(tasks.about, range(len(tasks)))]
    return found


def _learn_prompts(
    duplicates: DuplicateFilter, options: Options, avoided: Sequence[tuple[str, str]], seed: int
) -> None:
    """Embed the prompts of the folder's earlier tasks and of those to avoid, and warn of any overlap between them."""
    if any(not entry.name.startswith(".") and entry.is_dir() for entry in options.folder.iterdir()):
        same_kind = recognises(options.folder) == options.writes_apps
        require(same_kind, f"{options.folder} cannot hold both apps and other tasks; name another folder")
        duplicates.learn(duplicates.kept, prompts_of([str(options.folder)], seed))
    duplicates.learn(duplicates.avoided, avoided)
    for task, vector in duplicates.kept:
        if reason := duplicates.near_duplicate(duplicates.avoided, vector):
            log.warning("Remove %s before you train on it: %s", task, reason)
