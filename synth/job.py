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
from clawtree.actors.sandbox.support import choose_kind, require_kind
from clawtree.bench.gui_tasks.apps.stored import recognises
from clawtree.bench.scoring.verifier import Scoring
from clawtree.bench.tasks.sources import load_tasks
from clawtree.core.chat.client import KEY_VARIABLE, Endpoint
from clawtree.core.chat.keys import read_key
from clawtree.core.chat.pace import Pace
from clawtree.core.encoders import DEFAULT_ENCODER, Encoder
from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import writing_to
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan.plan import resolve_endpoint, run_coroutine
from clawtree.jobs.plan.scoring import plan_scoring, taking_judge_key
from clawtree.jobs.tasks.local_sandboxes import run_interruptibly
from clawtree.synth.checks.inspection import Inspects
from clawtree.synth.checks.novelty import Novelty
from clawtree.synth.client import ModelClient
from clawtree.synth.ledger import open_ledger
from clawtree.synth.limits import Budget
from clawtree.synth.pipeline import Pipeline
from clawtree.synth.report import summarise
from clawtree.synth.routes.dynamic import DynamicRoute
from clawtree.synth.routes.personas import SHIPPED, PersonaRoute, read_personas
from clawtree.synth.routes.route import Route
from clawtree.synth.routes.skills import SkillRoute, read_skills
from clawtree.synth.runner import SynthesisRunner

REPLY_TOKENS = 8192
"""The default of `sampling.max_tokens` here: a reply holds whole files."""
APP_REPLY_TOKENS = 16384
REQUESTS = 3
"""Of a draft that needs no repair."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    folder: Path
    drafts: int = 100
    personas: Path | None = None
    skills: Path | None = None
    dynamic: Path | None = None
    apps: Sequence[str] = ()
    """Descriptions."""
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
        routes = [f"--{name}" for name in ("personas", "skills", "dynamic") if getattr(self, name)]
        routes += ["--app" if self.apps else "--failures"] if self.writes_apps else []
        require(all(map(str.strip, self.apps)), "--app is empty; describe the app in a sentence or more")
        require(len(routes) < 2, f"{' and '.join(routes)} are separate routes; run one at a time")
        if self.dynamic:
            own, source = self.folder.resolve(), self.dynamic.resolve()
            apart = not (own.is_relative_to(source) or source.is_relative_to(own))
            require(apart, f"{self.folder} would hold each task of {self.dynamic} twice; name a folder beside it")
        require(not is_visible(self.folder), f"sandboxes can read {self.folder}; name a home or data folder")

    @property
    def writes_apps(self) -> bool:
        return bool(self.apps or self.failures)


def open_inspectors(settings: Settings, scoring: Scoring) -> AbstractContextManager[Inspects]:
    from clawtree.synth.checks.inspectors import ray_inspectors

    return ray_inspectors(settings, scoring)


def load_embedder(name: str) -> Encoder:
    from clawtree.core.embedding import Embedder

    return Embedder(name)


def synthesise(options: Options, settings: Settings) -> dict[str, Any]:
    endpoint, route = writing_endpoint(settings), _route(options, settings)
    avoided = prompts_of(options.avoid, settings.seed)
    name, _ = resolve_endpoint(endpoint, settings)
    settings.sandbox.name = run_coroutine(choose_kind(settings.sandbox, {}))
    if not settings.ray.address:
        run_coroutine(require_kind(settings.sandbox.name))
    with taking_judge_key() as judge_key:
        scoring = run_coroutine(plan_scoring(settings, judge_key))
        with open_workshop(options, settings, endpoint, name, avoided) as workshop:
            if settings.verifier.rubrics and not settings.verifier.judge:
                log.info("Without judge=URL, rubrics are reviewed but not audited; verifier.rubrics=false writes none")
            with open_inspectors(settings, scoring) as inspector:
                make = Pipeline(workshop, route, inspector).make
                shift = run_interruptibly(workshop.work(route, options.drafts, make))
            return summarise(workshop.ledger, shift, route.summary())


@contextmanager
def open_workshop(
    options: Options, settings: Settings, endpoint: Endpoint, name: str, avoided: Sequence[tuple[str, str]]
) -> Iterator[SynthesisRunner]:
    """`name` is the writing model's."""
    novelty = Novelty(load_embedder(options.embedder), options.similarity)
    with writing_to(options.folder), open_ledger(options.folder) as ledger:
        _learn_prompts(novelty, options, avoided, settings.seed)
        budget = Budget(options.token_budget, ledger.tokens)
        model = ModelClient(endpoint, name, settings.sampling, Pace(options.rpm), budget)
        lanes = partial(budget.lanes, settings.rollouts.concurrency, REQUESTS * model.max_tokens)
        yield SynthesisRunner(options.folder, ledger, model, novelty, lanes)


def writing_endpoint(settings: Settings) -> Endpoint:
    if not settings.endpoint.url:
        raise InputError("no model is given to write the tasks; add endpoint=URL and model=NAME")
    return Endpoint(settings.endpoint.url, read_key(KEY_VARIABLE))


def _route(options: Options, settings: Settings) -> Route:
    seed, rubrics = settings.seed, settings.verifier.rubrics
    if options.dynamic:
        return DynamicRoute(str(options.dynamic))
    if options.skills:
        return SkillRoute(read_skills(options.skills), seed, rubrics)
    return PersonaRoute(read_personas(options.personas or SHIPPED), seed, rubrics)


def prompts_of(sources: Sequence[str], seed: int) -> list[tuple[str, str]]:
    found = []
    for source in sources:
        tasks = load_tasks(source, seed)
        found += [(f"{about.id} of {source}", about.prompt) for about in map(tasks.about, range(len(tasks)))]
    return found


def _learn_prompts(novelty: Novelty, options: Options, avoided: Sequence[tuple[str, str]], seed: int) -> None:
    """Those of the folder's earlier tasks, and those to keep clear of."""
    if any(not entry.name.startswith(".") and entry.is_dir() for entry in options.folder.iterdir()):
        same_kind = recognises(options.folder) == options.writes_apps
        require(same_kind, f"{options.folder} cannot hold both apps and other tasks; name another folder")
        novelty.learn(novelty.kept, prompts_of([str(options.folder)], seed))
    novelty.learn(novelty.avoided, avoided)
    for task, vector in novelty.kept:
        if twin := novelty.twin(novelty.avoided, vector):
            log.warning("Remove %s before you train on it: %s", task, twin)
