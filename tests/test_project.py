import ast
import importlib
import re
import subprocess
import sys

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
BEYOND_THE_TRAINER = ["ray", "omegaconf", "vllm", "msgpack", "orjson", "xxhash", "aiohttp", "renderers", "tensorboard"]


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "clawtree")


def test_every_folder_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_imports_only_from_lower_layers(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for other in imported_folders(path):
            assert other == folder or LAYERS[other] < LAYERS[folder], f"{path} imports {other}"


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
