import socket

import pytest

from clawtree.api import InputError, load_settings
from clawtree.jobs.plan.plan import prepare
from tests.support.commands import free_port
from tests.support.rollouts import write_task


@pytest.fixture
def plan(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setenv("CLAWTREE_ADMIN_KEY", "short")

    def plan(job, *overrides):
        common = ["harness=external", f"model={tiny_model}", f"port={free_port()}", f"run.dir={tmp_path}/run"]
        with prepare(job, load_settings(None, [*common, *overrides])) as planned:
            return planned

    return plan


@pytest.mark.parametrize(
    ("job", "override", "fix"),
    [
        ("eval", "seed=1", "add tasks=FILE, or record with `serve`"),
        ("train", "tasks.heldout=shell:heldout", "tasks.heldout needs the run's own tasks"),
        ("train", "tasks.curriculum=true", "tasks.curriculum needs the run's own tasks"),
        ("train", "harness=[external,shell]", "give it alone"),
        ("train", "proxy.replicas=2", "one replica"),
        ("train", "host=0.0.0.0", "16 characters or more"),
    ],
)
def test_what_cannot_work_is_refused_before_ray_starts(plan, job, override, fix):
    with pytest.raises(InputError, match=fix):
        plan(job, override)


def test_it_needs_a_free_port_and_an_admin_key_which_is_not_stored(plan, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="another host or port"):
        plan("train", f"port={taken.getsockname()[1]}")
    monkeypatch.setenv("CLAWTREE_ADMIN_KEY", "the-secret")
    planned = plan("train")
    assert planned.rollouts.clients.name_tasks
    assert "the-secret" not in repr(planned.rollouts.clients) + (tmp_path / "run/config.yaml").read_text()
    monkeypatch.delenv("CLAWTREE_ADMIN_KEY")
    with pytest.raises(InputError, match="CLAWTREE_ADMIN_KEY is not set"):
        plan("train")


def test_a_checker_that_will_not_run_is_pointed_out(plan, tmp_path, caplog):
    write_task(tmp_path / "tasks/first")
    assert not plan("eval", f"tasks={tmp_path}/tasks").rollouts.clients.name_tasks
    assert "checker and events of tasks such as first are not used" in caplog.text
