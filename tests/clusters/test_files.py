"""What can be told of the cluster files without a cloud."""

import json
import re
import subprocess
import tomllib

import pytest
import yaml
from googleapiclient.discovery_cache import get_static_doc
from ray.autoscaler._private.util import hash_runtime_conf

from tests.support.paths import ROOT

GCP = ROOT / "clusters/gcp.yaml"
FILES = [ROOT / "cluster.yaml", GCP, ROOT / "clusters/on-premises.yaml"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
each_file = pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)


@each_file
def test_a_node_gets_all_that_it_installs_and_runs(file):
    cluster = yaml.safe_load(file.read_text())
    mounts = cluster["file_mounts"]
    assert all(target == f"~/clawtree/{source}" and (ROOT / source).exists() for target, source in mounts.items())
    package = [*PROJECT["tool"]["setuptools"]["package-dir"].values(), PROJECT["project"]["readme"], "pyproject.toml"]
    assert set(mounts.values()) >= {*package, "constraints.txt"}
    commands = "\n".join([*cluster["setup_commands"], *cluster.get("head_setup_commands", [])])
    for path in re.findall(r"~/clawtree/(\S+)", commands):
        assert (ROOT / path).is_file()
        assert path.startswith(tuple(mounts.values()))
    assert set(re.findall(r"clawtree\[(\w+)\]", commands)) <= set(PROJECT["project"]["optional-dependencies"])


@each_file
def test_ray_up_reads_neither_the_environment_nor_the_runs(file, tmp_path, monkeypatch):
    mounts = yaml.safe_load(file.read_text())["file_mounts"]
    for source in {*mounts.values()} - {"."}:
        (tmp_path / source).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / source).symlink_to(ROOT / source)
    for folder in (".venv", "runs"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "dangling").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path)
    assert hash_runtime_conf(mounts, None, str(file))[0]


def test_setup_installs_the_checkout_that_it_lies_in():
    script = ROOT / "clusters/setup.sh"
    opening = script.read_text().partition("\n\n")[0]
    found = subprocess.run(["bash", "-c", f"{opening}\necho $checkout", script], capture_output=True, check=True)
    assert found.stdout.decode().strip() == str(ROOT)


def mismatches(value, schema, schemas, where):
    """The places where a value departs from a schema of Google's discovery format."""
    schema = schemas.get(schema.get("$ref"), schema)
    if schema["type"] == "object":
        for key, field in value.items():
            if key in schema["properties"]:
                yield from mismatches(field, schema["properties"][key], schemas, f"{where}.{key}")
            else:
                yield f"{where}.{key}"
    elif schema["type"] == "array":
        for item in value:
            yield from mismatches(item, schema["items"], schemas, where)
    elif value not in schema.get("enum", [value]) or isinstance(value, bool) != (schema["type"] == "boolean"):
        yield where


def test_each_gcp_node_is_an_instance_by_googles_own_schema():
    schemas = json.loads(get_static_doc("compute", "v1"))["schemas"]
    wrong = {"disks": [{"size": 1}], "networkInterfaces": [{"nicType": "gvnic"}]}
    assert len(list(mismatches(wrong, schemas["Instance"], schemas, "wrong"))) == 2
    for name, node_type in yaml.safe_load(GCP.read_text())["available_node_types"].items():
        assert not list(mismatches(node_type["node_config"], schemas["Instance"], schemas, name))


def test_gcp_nodes_share_the_image_that_the_script_makes_once_the_project_is_named():
    script = GCP.with_name("prepare_gcp.sh")
    node_types = yaml.safe_load(GCP.read_text())["available_node_types"].values()
    (image,) = {node_type["node_config"]["disks"][0]["initializeParams"]["sourceImage"] for node_type in node_types}
    assert f"\nimage={image.removeprefix('projects/YOUR-PROJECT/global/images/')}\n" in script.read_text()
    done = subprocess.run(["bash", script], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "Replace YOUR-PROJECT" in done.stderr
