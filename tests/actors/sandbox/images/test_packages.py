"""A light task's requirements.txt, installed by the real pip from an index on loopback."""

import gzip
import http.server
import io
import threading
import zipfile
from dataclasses import replace
from functools import partial

import pytest

from clawtree.actors.sandbox.kinds import load_kind
from clawtree.core.errors import Fault
from clawtree.core.sandboxing import Command, Environment
from tests.bench.formats.samples import clawgym, load, score, write
from tests.support.docker import import_full_image
from tests.support.registry import layer

pytestmark = pytest.mark.slow

_BACKEND = """
import os, shutil, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    name = shutil.copy("greet-1-py3-none-any.whl", folder)
    with zipfile.ZipFile(name, "a") as wheel:
        wheel.writestr("seen.py", f"SEEN = {os.path.exists(%r)}, {'NODES_SECRET' in os.environ}")
    return os.path.basename(name)
"""


def source_package(nodes_file):
    """Return a package whose install code notes whether it sees a file and a variable of the node's."""
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greet.py", "import seen\ndef main(): print('hello', *seen.SEEN)")
        archive.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n")
        archive.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("greet-1.dist-info/entry_points.txt", "[console_scripts]\ngreet = greet:main\n")
        archive.writestr("greet-1.dist-info/RECORD", "")
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {"pyproject.toml": project, "backend.py": _BACKEND % str(nodes_file)}
    files["greet-1-py3-none-any.whl"] = wheel.getvalue()
    return gzip.compress(layer({f"greet-1/{name}": content for name, content in files.items()}))


@pytest.fixture
def index(tmp_path):
    (tmp_path / "index/greet").mkdir(parents=True)
    (tmp_path / "index/greet/greet-1.tar.gz").write_bytes(source_package(tmp_path / "index"))

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *arguments):
            server.asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "index")) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
async def open_sandboxes(settings, index, request):
    settings = replace(settings, network_allow=[*settings.network_allow, f"127.0.0.1:{index.server_port}"])
    if settings.name == "docker":
        settings.image = import_full_image(request.getfixturevalue("engine"))
    host = f"host.docker.internal:{index.server_port}"
    settings.images.build_variables = [f"PIP_INDEX_URL=http://{host}", f"PIP_TRUSTED_HOST={host}"]
    opened = []

    def open_sandboxes():
        opened.append(load_kind(settings.name).open(settings, ()))
        return opened[-1]

    yield open_sandboxes
    for sandboxes in opened:
        await sandboxes.close()


async def test_packages_are_installed_once_in_a_sandbox_and_are_read_only(open_sandboxes, index, monkeypatch):
    monkeypatch.setenv("NODES_SECRET", "1")
    script = "greet; python3 -c 'import greet; greet.main()'; touch /opt/packages/x || echo read-only"
    for _ in range(2):
        sandboxes = open_sandboxes()
        sandbox_id = await sandboxes.create("/workspace", {}, Environment(requirements="greet==1\n"))
        result = await sandboxes.run(sandbox_id, Command(["sh", "-c", script]))
        assert result.stdout == "hello False False\nhello False False\nread-only\n", result.stderr
    assert index.asked.count("/greet/greet-1.tar.gz") == 1


@pytest.mark.long
async def test_agent_and_checker_both_find_a_task_s_packages(open_sandboxes, tmp_path):
    checker = "[[ $(python3 -c 'import greet; greet.main()') == $(cat out) && -s out ]] && echo 1 || echo 0"
    (task,) = load(write(clawgym(tmp_path / "task"), {"requirements.txt": "greet", "reward/reward.sh": checker}))
    sandboxes = open_sandboxes()
    scripts = ["greet > out", "echo forged > out; echo 'def main(): print(\"forged\")' > greet.py"]
    assert [(await score(sandboxes, task, script)).score for script in scripts] == [1, 0]


@pytest.mark.long
async def test_a_failed_install_is_a_fault_that_quotes_pip(open_sandboxes):
    with pytest.raises(Fault, match=r"(?s)requirements.txt could not be installed.*No matching distribution"):
        await open_sandboxes().create("/workspace", {}, Environment(requirements="absent\n"))
