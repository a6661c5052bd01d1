"""Fill the mirror with what some tasks install: `python -m perf.harbor.offline.packages FOLDER TASKS`.

The names are read from the tasks' scripts, and downloaded by this machine's apt and pip.
"""

import argparse
import hashlib
import os
import re
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from perf.harbor.offline.images import MIRROR, STAND_INS

_DEBIAN_PYTHON = "3.11"
_APT_INSTALL = re.compile(r"apt(?:-get)? +(?:-\S+ +)*install([^&;|\n>#]*)")
_PIP_INSTALL = re.compile(r"(?:pip3? install|uv add)([^&;|\n#]*)")
_UV_WITH = re.compile(r"--with[ =](\S+)")
_DEPENDENCIES = re.compile(r"(?m)^(?:# )?dependencies = \[(.*?)\]$", re.DOTALL)
_UV_INSTALLER = re.compile(r"astral\.sh/uv/([\d.]+)/install\.sh")
_INSTALLER = """set -e
mkdir -p "$HOME/.local/bin"
for program in uv uvx; do
  curl -fsS {url}/$program -o "$HOME/.local/bin/$program.new"
  chmod +x "$HOME/.local/bin/$program.new"
  mv "$HOME/.local/bin/$program.new" "$HOME/.local/bin/$program"
done
echo 'export PATH="$HOME/.local/bin:$PATH"' > "$HOME/.local/bin/env"
"""


def _scripts(task: Path) -> str:
    """Return the text of a task's scripts, with each command on one line."""
    paths = [path for pattern in ("Dockerfile*", "*.sh", "*.py", "*.toml", "*.yaml") for path in task.rglob(pattern)]
    texts = [path.read_text(errors="replace") for path in paths]
    for path in task.rglob("requirements*.txt"):
        texts.append("pip install " + " ".join(re.sub("#.*", "", path.read_text()).split()))
    return re.sub(r"\\ *\n(\s*#.*\n)*", " ", "\n".join(texts))


def _requirements(words: list[str]) -> Iterator[str]:
    for word in words:
        try:
            requirement = Requirement(word.strip("\"',"))
        except InvalidRequirement:
            continue
        if "." not in requirement.name:
            yield str(requirement)


def _python_installs(scripts: str) -> Iterator[tuple[str, ...]]:
    """Yield each install's Python version, followed by its requirements."""
    versions = {image.python or _DEBIAN_PYTHON for name, image in STAND_INS.items() if name in scripts}
    commands = [line.split() for line in _PIP_INSTALL.findall(scripts) if not line.strip().startswith("-e")]
    commands += [re.findall(r'"(.+?)"', listed) for listed in _DEPENDENCIES.findall(scripts)]
    commands.append(_UV_WITH.findall(scripts))
    for words in commands:
        if requirements := sorted(set(_requirements(words))):
            yield from ((version, *requirements) for version in versions)


def _download_once(folder: Path, command: list[str]) -> None:
    done = folder / "downloaded" / hashlib.sha256(" ".join(command).encode()).hexdigest()
    if done.exists():
        return
    # A task with two base images is downloaded for both Pythons, and pip would compile an old NumPy for the newer.
    result = subprocess.run(command, env=os.environ | {"PIP_ONLY_BINARY": "numpy"}, capture_output=True, text=True)
    if result.returncode:
        print(f"Not in the mirror: {result.stderr.strip().splitlines()[-1]}", flush=True)
        return
    done.parent.mkdir(exist_ok=True)
    done.touch()


def fill_debian(folder: Path, scripts: list[str]) -> None:
    pool = folder / "mirror/debian"
    for path in (pool / "partial", folder / "apt/partial"):
        path.mkdir(parents=True, exist_ok=True)
    options = {
        "Dir::Etc::sourcelist": folder / "layers/debian/etc/apt/sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::status": folder / "layers/debian/var/lib/dpkg/status",
        "Dir::State::lists": folder / "apt",
        "Dir::Cache::pkgcache": folder / "apt-cache.bin",
        "Dir::Cache::archives": pool,
    }
    flags = [f"-o{name}={value}" for name, value in options.items()]
    _download_once(folder, ["apt-get", *flags, "update"])
    known = set(subprocess.check_output(["apt-cache", *flags, "pkgnames"], text=True).split())
    for text in scripts:
        names = {word.partition("=")[0] for line in _APT_INSTALL.findall(text) for word in line.split()} & known
        _download_once(folder, ["apt-get", *flags, "install", "-dy", "--no-install-recommends", *sorted(names)])
    (pool / "Packages").write_bytes(subprocess.check_output(["dpkg-scanpackages", "-m", "."], cwd=pool))


def fill_python(folder: Path, scripts: list[str]) -> None:
    files = folder / "wheels"
    installs = {install for text in scripts for install in _python_installs(text)}
    installs.add((_DEBIAN_PYTHON, "pip", "setuptools", "wheel"))
    commands = [
        [f"{folder}/layers/python{version}/usr/local/bin/python", "-Bm", "pip", "download", "-d", str(files), *names]
        for version, *names in sorted(installs)
    ]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda command: _download_once(folder, command), commands))
    for file in files.iterdir():
        link = folder / "mirror/simple" / canonicalize_name(re.split(r"-\d", file.name)[0]) / file.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.hardlink_to(file)


def fill_uv(folder: Path, scripts: list[str]) -> None:
    """Write a stand-in for uv's installer, which serves the programs in uv's wheel."""
    versions = {version: f"uv=={version}" for text in scripts for version in _UV_INSTALLER.findall(text)}
    for version, requirement in (versions | {"latest": "uv"}).items():
        target = folder / "mirror/uv" / version
        if (target / "install.sh").exists():
            continue
        (target / "bin").mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as name:
            subprocess.run([folder / "harbor/bin/pip", "download", "-qqd", name, requirement], check=True)
            with zipfile.ZipFile(next(Path(name).iterdir())) as wheel:
                for member in (member for member in wheel.namelist() if ".data/scripts/uv" in member):
                    program = target / "bin" / Path(member).name
                    program.write_bytes(wheel.read(member))
                    program.chmod(0o755)
        (target / "install.sh").write_text(_INSTALLER.format(url=f"{MIRROR}/uv/{version}/bin"))
    (folder / "mirror/uv/install.sh").write_text(_INSTALLER.format(url=f"{MIRROR}/uv/latest/bin"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that install.sh filled")
    parser.add_argument("tasks", type=Path, help="a folder of task folders")
    options = parser.parse_args()
    scripts = [_scripts(task) for task in sorted(options.tasks.iterdir())]
    for fill in (fill_uv, fill_debian, fill_python):
        fill(options.folder.resolve(), scripts)


if __name__ == "__main__":
    main()
