"""What comes before bubblewrap when a command has a fresh root on an image, or shares a service's loopback.

Its first argument is the descriptor of a marshalled plan. It becomes the command in its other arguments, which finds
the image with all of its mounts at `mounts.STAGE`/root.
"""

# ruff: noqa: TID252

import marshal
import os
import sys

from . import linux
from .mounts import Root, stage


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        plan = marshal.load(file)
    try:
        if plan["neighbour"]:
            linux.join(plan["neighbour"], ("net",) if plan["agent"] else ("user", "net"))
        if plan["layers"]:
            if not (plan["agent"] or plan["neighbour"]):
                linux.enter_user_namespace(plan["users"], plan["groups"], plan["programs"])
            stage(plan["writable"], plan["readonly"])
            Root(plan["layers"], lasting=False).assemble_view(plan["mounts"])
            if plan["agent"]:  # None of the image's programs may run as the node's root.
                os.setgroups([])
                os.setgid(plan["agent"])
                os.setuid(plan["agent"])
        os.execv(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(f"{sys.argv[2]} cannot be started on its image or beside its services: {error}")
