import base64
import hashlib
import io
import tarfile

import pytest

from clawtree.actors.harness.npm import Package
from clawtree.api import InputError


@pytest.fixture
def digest(tmp_path, monkeypatch):
    archive = tmp_path / "registry/@scope/tool/-/tool-1.0.0.tgz"
    archive.parent.mkdir(parents=True)
    with tarfile.open(archive, "w:gz") as tar:
        for name in ("package/bin/tool", "package/../../escaped"):
            member = tarfile.TarInfo(name)
            member.size = 2
            tar.addfile(member, io.BytesIO(b"hi"))
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", (tmp_path / "registry").as_uri())
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))
    return base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()


def test_a_package_is_unpacked_once(digest, tmp_path):
    package = Package("@scope/tool", "1.0.0", digest)
    package.install()
    (tmp_path / "registry").rename(tmp_path / "gone")
    package.install()
    assert (package.folder / "bin/tool").read_text() == "hi" and not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(("version", "message"), [("1.0.0", "wrong checksum"), ("2.0.0", "NPM_CONFIG_REGISTRY")])
def test_a_bad_download_installs_nothing(digest, version, message):
    package = Package("@scope/tool", version, "other")
    with pytest.raises(InputError, match=message):
        package.install()
    assert not package.folder.exists()
