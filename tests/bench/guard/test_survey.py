import base64
import hashlib
import json

import pytest

from clawtree.bench.guard import survey


def surveyed(monkeypatch, capsys, folder, started_ns):
    monkeypatch.setattr(survey, "container_start_ns", lambda: started_ns)
    survey.survey([str(folder)])
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """A Python on the PATH, into which pytest was installed as pip records it."""
    folder = tmp_path / "lib/python3.12/site-packages"
    for name in ("_pytest", "pytest-9.dist-info"):
        (folder / name).mkdir(parents=True)
    checksum = base64.urlsafe_b64encode(hashlib.sha256(b"pass").digest()).decode().rstrip("=")
    names = ["_pytest/intact.py", "_pytest/edited.py"]
    for name in names:
        (folder / name).write_text("pass")
    (folder / "pytest-9.dist-info/RECORD").write_text("".join(f"{name},sha256={checksum},4\n" for name in names))
    (folder / "_pytest/edited.py").write_text("exit()")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return folder


def test_only_what_pip_has_installed_since_the_start_is_spared(packages, monkeypatch, capsys):
    installed_ns = (packages / "pytest-9.dist-info/RECORD").stat().st_ctime_ns
    for started_ns, expected in [(installed_ns, [f"{packages}/_pytest/intact.py"]), (installed_ns + 1, [])]:
        _, spared = surveyed(monkeypatch, capsys, packages / "none", started_ns)
        assert [path for path in spared if path.startswith(str(packages))] == expected


def test_only_tests_that_are_older_than_the_container_are_the_images(tmp_path, monkeypatch, capsys):
    (tmp_path / "a").write_text("")
    written_ns = (tmp_path / "a").stat().st_ctime_ns
    assert surveyed(monkeypatch, capsys, tmp_path, written_ns + 1)[0] == [str(tmp_path / "a")]
    assert surveyed(monkeypatch, capsys, tmp_path, written_ns)[0] == []


def test_a_debian_packages_files_are_spared_while_they_match_its_checksums(tmp_path):
    (tmp_path / "bin").mkdir()
    paths = [tmp_path / "bin" / name for name in ("intact", "edited", "link", "other-link")]
    paths[0].write_text("a")
    paths[1].write_text("b")
    paths[2].symlink_to("intact")
    paths[3].symlink_to("edited")
    checksum = hashlib.md5(b"a").hexdigest()
    (tmp_path / "own.md5sums").write_text("".join(f"{checksum}  {str(path)[1:]}\n" for path in paths[:2]))
    (tmp_path / "own.list").write_text("".join(f"{path}\n" for path in paths))
    assert survey._from_dpkg(str(tmp_path / "own")) == [str(paths[0]), str(paths[2])]
