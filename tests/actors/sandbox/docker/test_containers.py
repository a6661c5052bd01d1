"""What is refused before a container is made."""

import pytest

from clawtree.actors.sandbox.docker.containers import require_outside_own
from clawtree.core.errors import Fault


@pytest.mark.parametrize("path", ["/opt/clawtree/init", "//opt/a/../clawtree/host/", "opt/clawtree"])
def test_no_volume_lies_in_clawtrees_own_folder(path):
    require_outside_own(["/opt", "/opt/clawtree-data"])
    with pytest.raises(Fault, match="which is Clawtree's"):
        require_outside_own([path])
