import ast
import importlib
import re
import subprocess
import sys
from collections import Counter
from importlib import metadata

import pytest
import yaml

from tests.support.paths import ROOT

STACK = [
    ["core"],
    ["gui_agent"],
    ["bench", "proxy", "trainer"],
    ["actors"],
    ["jobs"],
    ["synth", "assistant", "grounding", "api"],
    ["cli"],
]
LAYERS = {folder: layer for layer, folders in enumerate(STACK) for folder in folders}
INNER_STACKS = {
    "actors": [
        ["runtime"],
        ["model_files"],
        ["sandbox", "engine", "buffer"],
        ["harness", "device", "learner"],
        ["rollout"],
    ],
    "jobs": [
        ["config", "reporting"],
        ["supervision"],
        ["plan"],
        ["resume", "launch"],
        ["rollout_kinds", "evaluate"],
        ["train"],
        ["sft", "tasks", "slurm", "serving"],
        ["replay"],
    ],
}
MAX_FILES = 15
BEYOND_THE_TRAINER = ["ray", "omegaconf", "vllm", "msgpack", "orjson", "xxhash", "aiohttp", "renderers", "tensorboard"]


def imported_names(path):
    """Yield each imported name of Clawtree's, as its parts below `clawtree`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1:] for name in names if name[0] == "clawtree")


def source_files():
    """Return the source, less the shipped tasks, whose text is part of their digests."""
    paths = [path for folder in LAYERS for path in (ROOT / folder).rglob("*") if path.is_file()]
    return [path for path in paths if "__pycache__" not in path.parts and ROOT / "bench/suite" not in path.parents]


def test_every_folder_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == {*LAYERS, "tests"}


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_from_lower_layers(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for other, *_ in imported_names(path):
            assert other == folder or LAYERS[other] < LAYERS[folder], f"{path} imports {other}"


@pytest.mark.parametrize("top", INNER_STACKS)
def test_the_layers_also_hold_within(top):
    layers = {part: layer for layer, parts in enumerate(INNER_STACKS[top]) for part in parts}
    for path in set((ROOT / top).rglob("*.py")) - {ROOT / top / "__init__.py"}:
        own = path.relative_to(ROOT / top).parts[0].removesuffix(".py")
        for other in {name[1] for name in imported_names(path) if name[0] == top} - {own}:
            assert layers[other] < layers[own], f"{path} imports {top}.{other}"


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in source_files())
    assert not [folder for folder, count in counts.items() if count > MAX_FILES]


@pytest.mark.parametrize(
    ("pattern", "homes"),
    [
        (r"ray\._|ray\.autoscaler", {"actors/runtime/ray_internals.py"}),
        (r"ray\.serve\._", {"proxy/server/serve_internals.py"}),
    ],
)
def test_a_librarys_internals_are_used_in_one_module(pattern, homes):
    users = [path for path in source_files() if path.suffix == ".py" and re.search(pattern, path.read_text())]
    assert {str(path.relative_to(ROOT)) for path in users} == homes


def test_ray_is_the_release_whose_internals_are_used():
    from clawtree.actors.runtime.ray_internals import RAY_RELEASE

    assert metadata.version("ray").startswith(f"{RAY_RELEASE}.")
    assert f'"ray[default,serve]~={RAY_RELEASE}.0"' in (ROOT / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("module", "absent"),
    [("clawtree.trainer.trainer, perf.tree.measure", BEYOND_THE_TRAINER), ("clawtree.cli.main", ["ray", "torch"])],
)
def test_a_module_imports_without(module, absent):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {module}"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0


def test_the_manual_lists_exactly_the_public_names():
    listed = set(re.findall(r"^\| `(clawtree\.\w+\.\w+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE))
    packages = [importlib.import_module(f"clawtree.{folder}") for folder in LAYERS]
    assert listed == {f"{package.__name__}.{name}" for package in packages for name in getattr(package, "__all__", [])}


@pytest.mark.parametrize("path", ["cluster.yaml", "clusters/gcp.yaml", "clusters/on-premises.yaml"])
def test_a_cluster_file_passes_rays_validation(path):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((ROOT / path).read_text())
    assert config["auth_mode"] == "token"
    validate_config(prepare_config(config))
