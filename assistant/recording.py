"""Episodes as a `collect` run, which `sft` reads."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from clawtree.core.errors import InputError, require
from clawtree.core.records.rollout import Rollout
from clawtree.core.storage.disk import locked, writing_to
from clawtree.core.storage.rollout_log import RolloutLog
from clawtree.core.storage.run_folder import LaunchRecord, RunFolder, read_launches
from clawtree.jobs.config.recipe import flat_settings
from clawtree.jobs.config.settings import Settings
from clawtree.jobs.plan import provenance

TASK = "assistant"
"""Every episode has this task id, since `sft` takes only the tasks that a run's launch record names."""


class Recorder:
    """Appends episodes to a run folder. It locks the folder only while it writes, so processes can share one."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._folder = RunFolder(path, "collect")
        try:
            self._folder.path.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--record {path} cannot be made ({error.strerror}); name another folder") from None
        with locked(self._folder.path / "episodes"), self._folder as folder:
            launches = read_launches(folder.path)
            own = all(TASK in launch.digests for launch in launches)
            require(own, f"--record {path} holds a run of `clawtree collect`; name another folder")
            if not launches:
                folder.write_config(asdict(settings))
                folder.append_launch(_launch_record(settings))

    def add(self, rollout: Rollout) -> None:
        with locked(self._folder.path / "episodes"), self._folder as folder, writing_to(folder.path):
            log = RolloutLog(folder.path)
            try:
                log.append(rollout)
            finally:
                log.close()


def _launch_record(settings: Settings) -> LaunchRecord:
    return LaunchRecord(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        step=0,
        settings=flat_settings(settings),
        software=provenance.software(settings),
        model=provenance.model(settings.model or "", at_endpoint=True),
        harnesses={},
        verifier=None,
        digests={TASK: ""},
        categories={TASK: TASK},
        void=[],
    )
