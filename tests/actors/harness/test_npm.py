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
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
            member = tarfile.TarInfo(f"package/special-{kind.decode()}")
            member.type = kind
            member.linkname = "bin/tool"
            tar.addfile(member)
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", (tmp_path / "registry").as_uri())
    monkeypatch.setenv("CLAWTREE_CACHE", str(tmp_path / "cache"))
    return base64.b64encode(hashlib.sha512(archive.read_bytes()).digest()).decode()


@pytest.mark.parametrize("has_filters", [True, False])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_package_is_unpacked_once(digest, tmp_path, monkeypatch, has_filters):
    if not has_filters:
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
    package = Package("@scope/tool", "1.0.0", digest)
    package.install()
    (tmp_path / "registry").rename(tmp_path / "gone")
    package.install()
    assert (package.folder / "bin/tool").read_text() == "hi" and not list(tmp_path.rglob("escaped"))
    assert [path.name for path in package.folder.iterdir()] == ["bin"]
    assert (package.folder / "bin/tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize(("version", "message"), [("1.0.0", "wrong checksum"), ("2.0.0", "NPM_CONFIG_REGISTRY")])
def test_a_bad_download_installs_nothing(digest, version, message):
    package = Package("@scope/tool", version, "other")
    with pytest.raises(InputError, match=message):
        package.install()
    assert not package.folder.exists()
