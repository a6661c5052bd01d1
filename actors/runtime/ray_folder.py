"""What keeps a Ray that Clawtree starts private: its folder, and the variables that stop its outside connections."""

import site
from pathlib import Path

from clawtree.actors.runtime.temp_folders import private_folder, remove

QUIET_ENV = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # `ray start` would still report that its reports are off.
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_PROMETHEUS_HOST": "DISABLED",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LOOPBACK_ENV = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""The variable that keeps Ray's ports on loopback, on Linux too."""


class RayFolder:
    """A temporary folder for one Ray node's sockets and logs, which no other user can enter."""

    def __init__(self) -> None:
        # Not under TMPDIR: Ray's socket paths must stay within 107 characters.
        self.path = private_folder(Path("/tmp"))
        # Ray opens its own folder to all users, so that lies inside ours. A link keeps its path short.
        (self.path / "ray").mkdir()
        self.temp_dir = self.path.with_name(self.path.name[:-1] + "r")
        self.temp_dir.symlink_to(self.path / "ray")
        self.logs = self.path / "ray/session_latest/logs"
        # Without this file in its home, Ray asks the cloud metadata addresses who it is, even with usage reports off.
        (self.path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")

    def as_home(self) -> dict[str, str]:
        """Return the variables to start a head with. Packages from `pip install --user` are still found."""
        return {"HOME": str(self.path), "PYTHONUSERBASE": site.getuserbase()}

    def remove(self) -> None:
        remove(self.temp_dir)
        remove(self.path)
