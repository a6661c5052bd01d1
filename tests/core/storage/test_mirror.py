"""The mirror on a folder, in memory, and on moto's S3 behind a relay that makes requests fail."""

import json
import os
import random
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import boto3
import fsspec
import pytest
import s3fs

from clawtree.api import ClawtreeError, InputError, read_rollouts
from clawtree.core.records.outline import outline_of
from clawtree.core.storage import mirror, mirror_sender
from clawtree.core.storage.checkpoints import (
    DataPosition,
    checkpoint_to_resume,
    keep_best,
    list_checkpoints,
    new_checkpoint,
)
from clawtree.core.storage.images import image_hash, read_image, store_images
from clawtree.core.storage.mirror import Mirror
from clawtree.core.storage.mirror_store import PART_BYTES, TRANSFERS
from clawtree.core.storage.rollout_log import RolloutWriter, pack_rollout
from tests.support.aws.moto import REGION, point_clients_at, running_moto
from tests.support.aws.relay import HANG_UP, REFUSE, REFUSE_AFTERWARDS, running_relay
from tests.support.commands import wait_until
from tests.support.mirrors import contents, indexed, restored, run_of_one_step, strays
from tests.support.paths import FIXTURES
from tests.support.records import make_call, make_rollout

VERSION_1 = FIXTURES / "mirror-v1"
SMALL_PART = 2000
slow = pytest.mark.slow
long = pytest.mark.long


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(mirror_sender, "PART_BYTES", SMALL_PART)


@pytest.fixture
def often(monkeypatch):
    monkeypatch.setattr(mirror, "EVERY_S", 0.05)


@pytest.fixture
def run(tmp_path):
    with run_of_one_step(tmp_path / "run") as run:
        yield run


@pytest.fixture(scope="module")
def moto():
    with running_moto() as port:
        yield port


@pytest.fixture
def relay(moto, monkeypatch):
    with running_relay(moto) as relay:
        point_clients_at(relay.server_port, monkeypatch)
        yield relay
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def client(relay):
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{relay.upstream_port}")


@pytest.fixture
def bucket(client):
    name = f"bucket-{secrets.token_hex(4)}"
    client.create_bucket(Bucket=name, CreateBucketConfiguration={"LocationConstraint": REGION})
    return name


@pytest.fixture
def s3(bucket):
    return f"s3://{bucket}/first"


@pytest.fixture(params=["folder", "memory", pytest.param("s3", marks=slow)])
def url(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3")
    return {"folder": f"{tmp_path}/store", "memory": f"memory:/{tmp_path}/store"}[request.param]


def weights_sent(relay):
    return Counter(path for method, path in relay.passed if method == "PUT" and "/weights/" in path)


def steps_in(url):
    return sorted(int(name.split("/")[1][5:]) for name in indexed(url) if name.endswith("/state.json"))


def test_the_copy_follows_the_run_and_each_byte_is_stored_once(run, url, tmp_path):
    copy = Mirror(url, run.path)
    for _ in range(3):
        run.advance()
        copy.upload()
    assert restored(url, tmp_path / "new") == contents(run.path)
    store, root = fsspec.url_to_fs(url)
    held = store.find(root)
    assert sum(store.size(key) for key in held if "mirror.json" not in key) == sum(
        map(len, contents(run.path).values())
    )
    Mirror(url, tmp_path / "new").upload()
    assert store.find(root) == held


def test_more_images_than_files_may_be_open(run, tmp_path):
    url = f"{tmp_path}/store"
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    room = max(map(int, os.listdir("/dev/fd"))) + 60
    store_images(run.path, {image_hash(data): data for data in map(bytes, range(1, room + 1))})
    resource.setrlimit(resource.RLIMIT_NOFILE, (room, limits[1]))
    try:
        Mirror(url, run.path).upload()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert restored(url, tmp_path / "new") == contents(run.path)


def test_it_uploads_in_the_background(run, url, often):
    with Mirror(url, run.path).uploading():
        run.advance()
        wait_until(lambda: steps_in(url) == [2], 30)
    assert not strays(url)


def test_a_copy_is_never_overwritten_by_an_older_or_another_run(run, url, tmp_path):
    older = shutil.copytree(run.path, tmp_path / "older")
    late = Mirror(url, older)
    run.advance()
    Mirror(url, run.path).upload()
    with pytest.raises(InputError, match=r"holds rollouts that .*older lacks"):
        Mirror(url, older).restore()
    with pytest.raises(InputError, match="another run writes"):
        late.upload()


def test_a_run_that_resumed_elsewhere_shuts_the_first_one_out(run, url, tmp_path):
    first = Mirror(url, run.path)
    first.upload()
    before = restored(url, tmp_path / "second")
    Mirror(url, tmp_path / "second").upload()
    run.advance()
    with pytest.raises(InputError, match="another run writes"):
        first.upload()
    assert restored(url, tmp_path / "third") == before
    assert not strays(url)


def test_only_its_own_leftovers_are_removed(run, url, tmp_path):
    Mirror(f"{url}/second", run.path).upload()
    store, root = fsspec.url_to_fs(url)
    leftover = f"{root}/checkpoints/step-000009/weights/{0:015d}-0123abcd"
    note = f"{root}/checkpoints/notes.txt"
    store.makedirs(leftover.rpartition("/")[0], exist_ok=True)
    store.pipe({leftover: b"half", note: b"mine"})
    Mirror(url, run.path).upload()
    assert {path for path in strays(url) if not path.startswith("second/")} == {"checkpoints/notes.txt"}
    assert not (tmp_path / "store/checkpoints/step-000009").exists()
    assert restored(f"{url}/second", tmp_path / "new") == contents(run.path)


def test_a_part_that_a_kill_cut_short_is_sent_again(run, tmp_path):
    store = tmp_path / "store"
    Mirror(str(store), run.path).upload()
    (store / "mirror.json").unlink()
    os.truncate(min(store.glob("checkpoints/*/weights/*")), 10)
    Mirror(str(store), run.path).upload()
    assert restored(str(store), tmp_path / "new") == contents(run.path)


def test_a_step_that_was_trained_again_replaces_its_checkpoint(run, url, tmp_path):
    Mirror(url, run.path).upload()
    copy = Mirror(url, run.path)
    for turn in range(2):  # The first by a new writer, and the second by one that has sent the old checkpoint.
        shutil.rmtree(list_checkpoints(run.path)[0].path)
        with new_checkpoint(run.path, 1, DataPosition(), keep=1) as checkpoint:
            (checkpoint.path / "weights").write_bytes(bytes([turn]) * 5000)
        copy.upload()
        assert restored(url, tmp_path / str(turn)) == contents(run.path)
    assert not strays(url)


def test_a_damaged_checkpoint_never_replaces_an_intact_one(run, url, tmp_path, caplog):
    Mirror(url, run.path).upload()
    weights = list_checkpoints(run.path)[0].path / "weights"
    intact = contents(run.path)
    weights.write_bytes(bytes(5000))
    Mirror(url, run.path).upload()
    assert restored(url, tmp_path / "first") == intact

    run.advance()
    (list_checkpoints(run.path)[0].path / "weights").write_bytes(bytes(5000))
    Mirror(url, run.path).upload()
    restored(url, tmp_path / "second")
    assert checkpoint_to_resume(tmp_path / "second").step == 1
    assert "step-000002 is damaged (the checksum of weights is wrong), so it is not mirrored" in caplog.text


def test_a_checkpoint_that_is_damaged_in_the_store_is_passed_over(run, tmp_path, caplog):
    store = tmp_path / "store"
    run.advance(keep=2)
    Mirror(str(store), run.path).upload()
    min(store.glob("checkpoints/step-000002/weights/*")).write_bytes(b"0" * SMALL_PART)
    copy = Mirror(str(store), tmp_path / "new")
    copy.restore()
    assert checkpoint_to_resume(tmp_path / "new").step == 1
    assert "step-000002/weights is damaged" in caplog.text
    copy.upload()
    assert steps_in(str(store)) == [1] and not strays(str(store))
    assert {path.stat().st_mode & 0o777 for path in (store, tmp_path / "new")} == {0o700}


def test_damage_is_named_and_leaves_no_folder(run, tmp_path):
    store = tmp_path / "store"
    Mirror(str(store), run.path).upload()
    part = min(store.glob("checkpoints/*/weights/*"))
    part.write_bytes(b"0" * SMALL_PART)
    with pytest.raises(InputError, match="weights is damaged"):
        restored(str(store), tmp_path / "new")
    part.unlink()
    with pytest.raises(InputError, match=r"could not be fetched \(FileNotFoundError"):
        restored(str(store), tmp_path / "new")
    assert not (tmp_path / "new").exists()
    for index, message in [
        ([], "is damaged"),
        ({"version": 2}, "upgrade"),
        ({"version": 1, "files": {"../x": []}}, "outside its run"),
    ]:
        (store / "mirror.json").write_text(json.dumps(index))
        with pytest.raises(InputError, match=rf"mirror\.json.*{message}"):
            Mirror(str(store), run.path)
    with pytest.raises(InputError, match=r"run\.mirror=nosuch://x cannot be read"):
        Mirror("nosuch://x", run.path)


def test_format_version_1_opens_and_goes_on(url, tmp_path):
    store, root = fsspec.url_to_fs(url)
    store.put(f"{VERSION_1}/", root, recursive=True)
    first = indexed(url)
    copy = Mirror(url, tmp_path / "run")
    copy.restore()
    assert [rollout.score for rollout in read_rollouts(tmp_path / "run")] == [1, 2]
    assert (tmp_path / "run/checkpoints/step-000002/weights").read_bytes() == b"\2" * 5000
    with (tmp_path / "run/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 3}\n')
    copy.upload()
    assert all(indexed(url)[name][: len(parts)] == parts for name, parts in first.items())
    assert restored(url, tmp_path / "new") == contents(tmp_path / "run")


@slow
def test_s3_takes_a_large_file_without_a_multipart_upload(run, s3, relay, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror_sender, "PART_BYTES", PART_BYTES)
    run.advance(size=2 * PART_BYTES + 1)
    Mirror(s3, run.path).upload()
    assert len(weights_sent(relay)) == 3
    assert not [path for method, path in relay.passed if method == "POST"]
    assert restored(s3, tmp_path / "new") == contents(run.path)


@slow
def test_s3_sends_and_fetches_parts_in_parallel(run, s3, relay, tmp_path):
    together = threading.Barrier(TRANSFERS, timeout=10)

    def rule(method, path):
        if method in ("PUT", "GET") and "/weights/" in path:
            together.wait()

    run.advance(size=2 * TRANSFERS * SMALL_PART)
    relay.rule = rule
    Mirror(s3, run.path).upload()
    assert restored(s3, tmp_path / "new") == contents(run.path)


@slow
def test_s3_keeps_the_parts_of_a_failed_turn_and_the_last_whole_checkpoint(run, s3, relay, tmp_path):
    copy = Mirror(s3, run.path)
    copy.upload()
    run.advance(size=20 * SMALL_PART)
    relay.rule = lambda method, path: f"/weights/{15 * SMALL_PART:015d}" in path and REFUSE
    with pytest.raises(PermissionError):
        copy.upload()
    assert len(strays(s3)) >= 15
    restored(s3, tmp_path / "old")
    assert [checkpoint.step for checkpoint in list_checkpoints(tmp_path / "old")] == [1]
    assert len(list(read_rollouts(tmp_path / "old"))) == 2

    relay.rule = None
    copy.upload()
    assert set(weights_sent(relay).values()) == {1}
    assert restored(s3, tmp_path / "new") == contents(run.path)
    assert not strays(s3)


@slow
def test_s3_indexes_rollouts_while_a_checkpoint_uploads_and_finishes_one_that_is_removed(
    run, s3, relay, often, tmp_path
):
    reached = {step: threading.Event() for step in (2, 3)}
    released = {step: threading.Event() for step in (2, 3)}

    def rule(method, path):
        for step in released:
            if f"step-{step:06d}/weights/" in path and method == "PUT":
                reached[step].set()
                released[step].wait(30)

    def log_is_indexed():
        name = "rollouts/000001.msgpack"
        return sum(part["size"] for part in indexed(s3)[name]) == (run.path / name).stat().st_size

    relay.rule = rule
    with Mirror(s3, run.path).uploading():
        run.advance(size=2 * TRANSFERS * SMALL_PART)
        assert reached[2].wait(30)
        run.advance()
        wait_until(log_is_indexed, 10)
        assert steps_in(s3) == [1]
        released[2].set()
        assert reached[3].wait(30)
        assert steps_in(s3) == [2]
        released[3].set()
    assert restored(s3, tmp_path / "new") == contents(run.path)
    assert not strays(s3)


@slow
def test_s3_gets_the_images_of_a_rollout_that_arrives_during_an_upload(run, s3, relay, tmp_path):
    copy = Mirror(s3, run.path)
    copy.upload()
    late = [make_rollout([make_call([1], [2])], score=0)]
    late[0].images = {image_hash(b"screen"): b"screen"}

    def rule(method, path):
        while late:
            run.log.append(late.pop())

    relay.rule = rule
    copy.upload()
    restored(s3, tmp_path / "new")
    assert len(list(read_rollouts(tmp_path / "new"))) == 2
    assert read_image(tmp_path / "new", image_hash(b"screen"))


@slow
def test_s3_names_the_cause_of_a_failure(run, s3, relay, often, caplog, tmp_path):
    missing = Mirror("s3://no-such-bucket/first", run.path)
    with pytest.raises(InputError, match="bucket does not exist"), missing.uploading():
        pass
    cause = "PermissionError: The relay refuses"
    with pytest.raises(ClawtreeError, match=f"mirror is behind.*{cause}"), Mirror(s3, run.path).uploading():
        before = contents(run.path)
        relay.rule = lambda method, path: method == "PUT" and path.endswith("mirror.json") and REFUSE
        run.advance()
        wait_until(lambda: f"({cause}); it is tried again" in caplog.text, 30)
    assert restored(s3, tmp_path / "old") == before


@slow
def test_s3_outlasts_a_cut_connection(run, s3, relay, tmp_path):
    cuts = [HANG_UP] * 2
    relay.rule = lambda method, path: f"/weights/{0:015d}" in path and cuts and cuts.pop()
    Mirror(s3, run.path).upload()
    assert not cuts
    assert restored(s3, tmp_path / "new") == contents(run.path)


@slow
def test_s3_stays_whole_whichever_requests_fail(run, s3, relay, tmp_path):
    chance = random.Random(0)
    copy = Mirror(s3, run.path)
    copy.upload()
    failures = 0
    for turn in range(10):
        if turn % 2 == 0:
            run.advance(keep=chance.choice([1, 2]))
            keep_best(run.path, [chance.randint(1, run.step)], count=1, keep=2)
        relay.rule = lambda *_: chance.random() < 0.1 and chance.choice([REFUSE, REFUSE_AFTERWARDS])
        try:
            copy.upload()
        except PermissionError:
            failures += 1
        relay.rule = None
        files = restored(s3, tmp_path / str(turn))
        checkpoints = list_checkpoints(tmp_path / str(turn))
        assert checkpoints[-1].step <= len(files["metrics.jsonl"].splitlines())
        for checkpoint in checkpoints:
            assert (checkpoint.path / "weights").read_bytes() == random.Random(checkpoint.step).randbytes(5000)
    assert failures
    copy.upload()
    assert restored(s3, tmp_path / "new") == contents(run.path)
    assert not strays(s3)


UPLOAD = f"""
import pathlib, sys
from clawtree.core.storage import mirror, mirror_sender
mirror_sender.PART_BYTES = {SMALL_PART}
mirror.Mirror(sys.argv[1], pathlib.Path(sys.argv[2])).upload()
"""


@slow
@pytest.mark.parametrize("machine", ["same", "new"])
def test_s3_holds_nothing_of_a_killed_upload_that_is_not_used(run, s3, relay, client, bucket, tmp_path, machine):
    Mirror(s3, run.path).upload()
    run.advance(size=5 * SMALL_PART)
    killed = threading.Event()
    relay.rule = lambda method, path: f"/weights/{4 * SMALL_PART:015d}" in path and killed.wait(60) and HANG_UP
    with subprocess.Popen([sys.executable, "-c", UPLOAD, s3, run.path]) as process:
        wait_until(lambda: sum("step-000002" in path for path in weights_sent(relay)) == 4, 60)
        process.send_signal(signal.SIGKILL)
    killed.set()
    relay.rule = None
    assert len(strays(s3)) >= 4
    part = f"checkpoints/step-000002/weights/{0:015d}-0123abcd"
    for key in (f"first/{part}", "first/mirror.json", f"first-other/{part}"):
        client.create_multipart_upload(Bucket=bucket, Key=key)

    copy = Mirror(s3, {"same": run.path, "new": tmp_path / "new"}[machine])
    copy.restore()
    copy.upload()
    assert steps_in(s3) == {"same": [2], "new": [1]}[machine]
    assert set(weights_sent(relay).values()) == {1}
    assert not strays(s3)
    assert [upload["Key"] for upload in client.list_multipart_uploads(Bucket=bucket)["Uploads"]] == [
        f"first-other/{part}"
    ]


FINISH = f"""
import pathlib, sys
from clawtree.core.storage import mirror, mirror_sender
mirror_sender.PART_BYTES = {SMALL_PART}
mirror.EVERY_S = 0.05
with mirror.Mirror(sys.argv[1], pathlib.Path(sys.argv[2])).uploading():
    print(flush=True)
    input()
"""


@long
def test_s3_is_left_whole_by_a_ctrl_c_that_does_not_wait_for_the_checkpoint(run, s3, relay):
    parts = 100 * TRANSFERS
    command = [sys.executable, "-c", FINISH, s3, run.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        relay.rule = lambda method, path: "/weights/" in path and time.sleep(0.5)
        run.advance(size=parts * SMALL_PART)
        wait_until(lambda: len(weights_sent(relay)) > TRANSFERS, 60)
        process.stdin.write(b"\n")
        process.stdin.flush()
        wait_until(lambda: len(weights_sent(relay)) > 4 * TRANSFERS, 60)
        process.send_signal(signal.SIGINT)
    assert len(weights_sent(relay)) < parts / 2
    assert steps_in(s3) == [1]


@slow
def test_s3_needs_no_right_to_list_multipart_uploads(run, s3, relay, tmp_path):
    relay.rule = lambda method, path: "?uploads" in path and REFUSE
    Mirror(s3, run.path).upload()
    assert restored(s3, tmp_path / "new") == contents(run.path)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3:/bucket/run", "a local folder"),
        ("gs:bucket", "a local folder"),
        ("run", "lies in"),
        ("run/copy", "lies in"),
    ],
)
def test_a_mirror_that_would_be_lost_with_the_run_is_refused(url, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        Mirror(url, tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_mirror_has_the_calls_of_every_outline_though_a_new_writer_starts_meanwhile(tmp_path, monkeypatch):
    send = mirror_sender.Sender.send

    def send_while_writing(self, names, open_file):
        run.log.append_outline(outline_of(rollout, RolloutWriter(run.path).write(pack_rollout(rollout))))
        return send(self, names, open_file)

    rollout = make_rollout([make_call([1], [2])], id="meanwhile")
    url = str(tmp_path / "mirror")
    with run_of_one_step(tmp_path / "run") as run:
        monkeypatch.setattr(mirror_sender.Sender, "send", send_while_writing)
        Mirror(url, run.path).upload()
    restored(url, tmp_path / "copy")
    assert list(read_rollouts(tmp_path / "copy"))[-1] == rollout
