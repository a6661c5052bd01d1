import pytest

from clawtree.actors.sandbox.images.settings import ImageSettings
from clawtree.actors.sandbox.images.sources.names import archive_path, parse_reference, with_mirrors
from clawtree.core.errors import InputError

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("name", "full"),
    [
        ("python", "docker.io/library/python:latest"),
        ("python:3.12-slim", "docker.io/library/python:3.12-slim"),
        ("index.docker.io/ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
        ("swebench/sweb.eval.x86_64.a_1776_b-1", "docker.io/swebench/sweb.eval.x86_64.a_1776_b-1:latest"),
        (f"ghcr.io/a/b/c:1@{DIGEST}", f"ghcr.io/a/b/c@{DIGEST}"),
        ("localhost/a", "localhost/a:latest"),
        ("[::1]:5000/a:B", "[::1]:5000/a:B"),
    ],
)
def test_a_name_means_what_it_does_to_docker(name, full):
    assert str(parse_reference(name)) == full


@pytest.mark.parametrize("name", ["", "Python", "a b", "a/../b", "a:b:c", "a@sha256:0", "u@host.test/a", "a?x=1"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(InputError, match="is no image's name"):
        parse_reference(name)


def test_a_registry_s_own_mirrors_come_before_it():
    mirrors = ["https://one.test/", "ghcr.io=two.test", "three.test:5000/hub"]
    assert list(map(str, with_mirrors(parse_reference("a:1"), mirrors))) == [
        "one.test/library/a:1",
        "three.test:5000/hub/library/a:1",
        "docker.io/library/a:1",
    ]


def test_bad_settings_and_a_relative_archive_are_refused():
    for settings in ({"mirrors": ["a b"]}, {"build_variables": ["NAME"]}, {"cache_gb": 0}):
        with pytest.raises(InputError, match=f"sandbox.images.{next(iter(settings))}"):
            ImageSettings(**settings)
    with pytest.raises(InputError, match="relative path"):
        archive_path("oci-archive:image.tar")
