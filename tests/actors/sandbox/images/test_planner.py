"""What a Dockerfile comes to, with no step run."""

import subprocess

import pytest

from clawtree.actors.sandbox.images.builder.context import needed_by, without_ignored
from clawtree.actors.sandbox.images.builder.copier import changed_mode
from clawtree.actors.sandbox.images.builder.planner import Planner
from clawtree.actors.sandbox.images.image import DEFAULT_PATH, variables_of
from clawtree.actors.sandbox.images.index import Entry
from clawtree.core.errors import InputError
from clawtree.core.sandboxing import File
from tests.support.images import built

CONFIGS = {"base": {"Cmd": ["sh"]}, "triggering": {"OnBuild": ["ENV FIRED=$PATH"], "Env": ["PATH=/own"]}}


async def plan(dockerfile, files=None, **fields):
    async def pull(name, platform):
        return Entry(name, {"id": f"{name} {platform}", "config": CONFIGS[name]})

    return await Planner(built(dockerfile, files, **fields), pull).plan()


async def test_args_and_env_have_docker_s_scopes():
    stage = await plan(
        "ARG OUTER=1 HIDDEN=2\nFROM base AS first\nARG OUTER\nARG GIVEN=default UNSET\nENV A=1\nENV A=2 B=$A\n"
        'ENV OLD some "quoted"  text\nFROM first\nENV PATH=/x:$PATH C=${HIDDEN:-none}$GIVEN\nRUN true',
        build_args={"GIVEN": "g", "UNDECLARED": "u"},
    )
    kept = {"PATH": f"/x:{DEFAULT_PATH}", "A": "2", "B": "1", "OLD": "some quoted  text", "C": "noneg"}
    assert variables_of(stage.config) == kept
    assert stage.node.action.step.variables == kept | {"OUTER": "1", "GIVEN": "g"}


async def test_a_stage_keeps_its_own_configuration():
    dockerfile = (
        'FROM base AS a\nSHELL ["bash", "-c"]\nCMD run it\nENTRYPOINT ["e"]\nVOLUME /v /w\nFROM a\nENTRYPOINT go'
    )
    first = (await plan(dockerfile, build_target="A")).config
    assert (first["Cmd"], first["Entrypoint"], list(first["Volumes"])) == (
        ["bash", "-c", "run it"],
        ["e"],
        ["/v", "/w"],
    )
    last = (await plan(dockerfile)).config
    assert (last["Cmd"], last["Entrypoint"]) == ([], ["bash", "-c", "go"])


async def test_a_base_s_triggers_fire_once():
    stage = await plan("FROM triggering")
    assert stage.variables["FIRED"] == "/own" and "OnBuild" not in stage.config


async def test_a_step_s_key_changes_with_all_that_could_change_its_result():
    lines = ["RUN a", "RUN b", "USER u\nRUN a", "ENV V=1\nRUN a", "ARG V=2\nRUN a", "WORKDIR /w\nRUN a"]
    lines += ["RUN --network=none a", "RUN --mount=type=tmpfs,target=/t a", "RUN --mount=target=/t a"]
    lines += ["COPY f /", "COPY f /g", "COPY --chmod=600 f /", "ADD f /", "COPY --from=base f /", "COPY f* /"]
    keys = [(await plan(f"FROM base\n{line}", {"f": "1"})).node.key for line in lines]
    keys.append((await plan("FROM --platform=linux/386 base\nRUN a")).node.key)
    for line in ("COPY f /", "RUN --mount=target=/t a"):
        keys.append((await plan(f"FROM base\n{line}", {"f": "2"})).node.key)
    assert len(set(keys)) == len(keys)
    assert (await plan("FROM base\nLABEL a=b\nCOPY f /", {"f": "1", "other": "2"})).node.key in keys


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("COPY only", "line 2: COPY needs a source and a target"),
        ("ENV A=1 B", "line 2: each word"),
        ("SHELL bash", "line 2: SHELL takes a JSON list"),
        ("HEALTHCHECK --timeout=3 CMD x", "3 is no duration"),
        ("RUN --security=insecure x", "no build gets privileges"),
        ("RUN --mount=type=secret,id=a,required x", "no build gets a mount of the type secret"),
        ("RUN --mount=type=cache x", "has no target"),
        ("ADD https://example.test/a.git#main /a", "use RUN git clone"),
        ("COPY --from=0 a b", "this stage needs itself"),
        ("COPY --from=7 a b", "has no stage 7"),
    ],
)
async def test_a_mistake_is_refused_with_its_line(lines, message):
    with pytest.raises(InputError, match=message):
        await plan(f"FROM base\n{lines}")


def test_the_last_matching_line_of_a_dockerignore_counts():
    names = ["a.md", "README.md", "d/a.md", "d/e/x.pyc", "logs/1", "logs/keep", "temp1", "temp12"]
    ignored = b"\xef\xbb\xbf# comment\r\n*.md\r\n!README.md\n\n**/*.pyc\n/logs/\n! logs/keep\ntemp[0-9]\n.dockerignore"
    context = dict.fromkeys(names, File(b"")) | {".dockerignore": File(ignored)}
    assert list(without_ignored(context)) == ["README.md", "d/a.md", "logs/keep", "temp12"]


def test_a_copy_needs_its_sources_alone_unless_a_link_leads_to_them():
    context = dict.fromkeys(["src/a", "src/b/c", "srcs", "other"], File(b"")) | {"link": File(b"src", link=True)}
    assert list(needed_by(["./src/", "oth?r"], context)) == ["src/a", "src/b/c", "other"]
    assert needed_by(["link/a"], context) == needed_by(["."], context) == context


@pytest.mark.parametrize("change", ["640", "0755", "a+x", "u=rwX,go=rX", "go-r,u+s", "u-w+x", "a=r,o+t"])
def test_chmod_changes_a_mode_as_the_program_does(tmp_path, change):
    for mode in (0o644, 0o711):
        (tmp_path / "file").touch()
        (tmp_path / "file").chmod(mode)
        subprocess.run(["chmod", change, tmp_path / "file"], check=True)
        assert changed_mode(mode, change) == (tmp_path / "file").stat().st_mode & 0o7777
