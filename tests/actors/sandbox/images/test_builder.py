"""Dockerfiles, built for real under both kinds of sandbox."""

import gzip
import hashlib
import http.server
import re
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from clawtree.core.errors import Fault
from clawtree.core.sandboxing import File, HealthCheck
from tests.support.images import built, printed
from tests.support.registry import entry, layer, shell_layer

pytestmark = pytest.mark.slow


async def test_an_ordinary_dockerfile_builds_as_docker_builds_it(settings, base, open_images):
    dockerfile = f"""
        ARG BASE={base}
        FROM $BASE AS tools
        RUN mkdir /out && echo tool > /out/tool && chown ada:staff /out/tool && ln -s tool /out/link
        FROM missing.invalid/never-pulled AS unused
        FROM ${{BASE}}
        ARG WHO=nobody
        ENV GREETING="hello $WHO" APP=/srv/app
        COPY --from=tools /out /opt/tools
        USER ada
        WORKDIR $APP
        COPY --chown=ada --chmod=640 src/*.txt notes/
        COPY src run.sh ./
        RUN echo "$(whoami) $PWD $HOME $WHO $FROM_BASE" > made
        HEALTHCHECK --interval=1m30s --retries=2 CMD test -f made
        ENTRYPOINT ["./run.sh"]
    """
    files = {"src/a.txt": "a", "src/secret.txt": "s", "src/b.md": "b", "run.sh": File(b"", executable=True)}
    environment = built(dockerfile, files | {".dockerignore": "**/secret*\n"}, build_args={"WHO": "you"})
    started = time.time()
    image = await open_images(settings).acquire(environment)
    assert (image.user, image.workdir, image.entrypoint, image.command) == ("ada", "/srv/app", ["./run.sh"], [])
    assert image.variables["GREETING"] == "hello you" and "WHO" not in image.variables
    assert image.health == HealthCheck(["/bin/sh", "-c", "test -f made"], interval_s=90, retries=2)

    script = (
        "cd /srv/app; stat -c %Y a.txt; echo ${WHO-unset}; cat made; stat -c '%n %u:%g %a' . * notes/* /opt/tools/*"
    )
    copied_at, *lines = (await printed(settings, environment, script)).splitlines()
    assert int(copied_at) >= int(started) - 1
    assert lines == [
        "unset",
        "ada /srv/app /home/ada you yes",
        ". 1000:1001 755",
        "a.txt 0:0 644",
        "b.md 0:0 644",
        "made 1000:1001 644",
        "notes 1000:1001 755",
        "run.sh 0:0 755",
        "notes/a.txt 1000:1001 640",
        "/opt/tools/link 0:0 777",
        "/opt/tools/tool 1000:50 644",
    ]


async def test_here_documents_and_mounts_work_and_leave_nothing_behind(settings, base):
    dockerfile = f"""FROM {base}
ARG NAME=world
COPY <<EOF <<"RAW" /docs/
hello $NAME
EOF
hello $NAME
RAW
RUN <<EOF
#!/bin/bash
echo ${{BASH_VERSION:+bash}} > /docs/script
EOF
RUN --mount=type=cache,target=/var/cache/x --mount=source=in.txt,target=/new/in.txt --mount=type=secret,id=s <<EOF
cp /new/in.txt /var/cache/x/kept
! echo no > /new/in.txt
EOF
RUN --mount=type=cache,target=/var/cache/x --mount=from={base},source=/etc,target=/other cat <<-A > /docs/cat
\t$(cat /var/cache/x/kept) $(ls /other/passwd)
\tA
"""
    script = "cat /docs/{EOF,RAW,script,cat}; ls -d /var/cache/x /new /other 2> /dev/null || true"
    output = await printed(settings, built(dockerfile, {"in.txt": "input"}), script)
    assert output == "hello world\nhello $NAME\nbash\ninput /other/passwd\n"


@pytest.mark.long
async def test_copy_and_add_follow_links_within_the_image_and_take_their_flags(settings, base, tmp_path):
    (tmp_path / "host-file").write_text("the node's")
    dockerfile = f"""
        FROM {base}
        RUN ln -s {tmp_path} /outside && rm -r /home
        COPY tool /bin/
        COPY tool /outside/host-file
        COPY alias /aliased
        COPY --parents deep/./**/*.py /kept/
        COPY --exclude=*.py deep/er /without
        ADD bundle.tar.gz /unpacked
        ADD --unpack=false bundle.tar.gz /packed/
    """
    files = {"tool": "t", "alias": File(b"/deep/er/b.txt", link=True), "deep/er/a.py": "a", "deep/er/b.txt": "b"}
    files["bundle.tar.gz"] = File(gzip.compress(layer({entry("in/side", uid=7): "x"})))
    script = (
        f"cat /usr/bin/tool {tmp_path}/host-file /aliased; stat -c ' %u' /unpacked/in/side; test ! -e /home; "
        "find /kept /without /packed -type f"
    )
    output = await printed(settings, built(dockerfile, files), script)
    assert output == "ttb 7\n/kept/er/a.py\n/without/b.txt\n/packed/bundle.tar.gz\n"
    assert (tmp_path / "host-file").read_text() == "the node's"


@pytest.mark.long
async def test_whole_roots_are_copied_and_a_base_s_volume_keeps_what_is_written(settings, registry):
    base = registry.push("volume:1", [shell_layer(), layer({"data/old": "0"})], Volumes={"/data": {}})
    dockerfile = f"""
        FROM {base} AS first
        COPY new /data/
        RUN echo 2 > /data/run
        FROM scratch
        ADD root.tar /
        COPY --from=first / /
    """
    root = layer({"./etc/hosts": "", "./dev/null": "", "./proc": None, "./added": "3"})
    environment = built(dockerfile, {"new": "1", "root.tar": File(root)})
    assert await printed(settings, environment, "cat /data/{old,new,run} /added") == "012\n3"


async def test_tasks_share_the_steps_that_they_have_in_common(settings, base, open_images):
    dockerfile = f"FROM {base}\nCOPY common /\nRUN cat /proc/sys/kernel/random/uuid > /made\nCOPY own /\n"
    made = []
    for common, own in (("a", "1"), ("a", "2"), ("b", "2")):
        made.append(await printed(settings, built(dockerfile, {"common": common, "own": own}), "cat /made /own"))
    assert made[0][:-1] == made[1][:-1] != made[2][:-1]
    assert [text[-1] for text in made] == ["1", "2", "2"]


async def test_a_failed_build_keeps_its_output_and_names_it(settings, base, open_images):
    environment = built(f"FROM {base}\nRUN echo first step\nRUN echo E: no such package >&2; exit 100")
    with pytest.raises(Fault, match=r"line 3 \(RUN echo E.* exited with 100(.|\n)*E: no such package$") as fault:
        await open_images(settings).acquire(environment)
    assert "first step\n" in Path(re.search(r"output is in (\S+)", fault.value.detail)[1]).read_text()


@pytest.mark.long
async def test_a_build_ends_at_the_task_s_time_limit(settings, base, open_images):
    with pytest.raises(Fault, match=r"time limit of 0\.5 s"):
        await open_images(settings).acquire(built(f"FROM {base}\nRUN sleep 600", build_timeout_s=0.5))


@pytest.mark.long
async def test_a_build_reaches_only_what_the_run_allows(settings, base, open_images, tmp_path):
    (tmp_path / "data").write_text("served")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_port
        settings.network_allow = [base.partition("/")[0]]
        listed = replace(settings, network_allow=[*settings.network_allow, f"127.0.0.1:{port}"])
        offline = replace(listed, images=replace(listed.images, build_network=False))
        connect = f"bash -c 'echo > /dev/tcp/host.docker.internal/{port}'"
        add = f"ADD --checksum=sha256:{{}} http://host.docker.internal:{port}/data /got/"
        checked = add.format(hashlib.sha256(b"served").hexdigest())
        for refusing, line in [
            (settings, f"RUN {connect}"),
            (offline, f"RUN {connect}"),
            (listed, f"RUN --network=none {connect}"),
            (settings, checked),
            (listed, add.format("0" * 64)),
        ]:
            with pytest.raises(Fault, match="exited with 1"):
                await open_images(refusing).acquire(built(f"FROM {base}\n{line}"))
        assert await printed(listed, built(f"FROM {base}\nRUN {connect}\n{checked}"), "cat /got/data") == "served"
        server.shutdown()


@pytest.mark.long
async def test_build_variables_reach_every_step_and_no_image(settings, base):
    settings.images.build_variables = ["INDEX=http://mirror"]
    environment = built(f"FROM {base}\nRUN echo $INDEX > /seen")
    assert await printed(settings, environment, "cat /seen; echo ${INDEX-unset}") == "http://mirror\nunset\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("COPY absent /", "absent does not exist"),
        ("COPY --chown=nemo Dockerfile /", "no nemo in /etc/passwd"),
        ("USER nemo\nRUN true", "nemo"),
        ('RUN ["no-such-program"]', "no-such-program"),
        ("RUN --mount=source=dangling,target=/x true", "a mount's source does not exist"),
    ],
)
async def test_a_step_that_cannot_work_says_why(settings, base, open_images, line, cause):
    with pytest.raises(Fault, match=f"(?s)could not be built.*{cause}"):
        await open_images(settings).acquire(built(f"FROM {base}\n{line}", {"dangling": File(b"/root", link=True)}))
