import stat
from pathlib import Path

import pytest
import ray

from clawtree.actors.runtime.cluster import ray_cluster
from clawtree.actors.runtime.settings import RaySettings


@pytest.mark.slow
def test_the_embedded_rays_logs_and_sockets_are_closed_to_other_users_and_then_removed():
    with ray_cluster(RaySettings(dashboard=False)):
        session = Path(ray._private.worker.global_worker.node.get_session_dir_path())
        private = session.resolve().parents[1]
        assert (private.parent, stat.S_IMODE(private.stat().st_mode)) == (Path("/tmp"), 0o700)
    assert not private.exists() and not session.parent.is_symlink()
