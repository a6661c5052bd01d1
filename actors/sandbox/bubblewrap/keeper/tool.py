"""The program behind `as_image_root`. It enters a user namespace with an image's ids, and becomes a command."""

# ruff: noqa: TID252

import _signal  # type: ignore[import-not-found]
import os
import select
import sys

from . import linux


def main() -> None:
    users, groups, programs, *argv = sys.argv[1:]

    def become_command() -> None:
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        os.execvp(argv[0], argv)

    try:
        linux.enter_user_namespace(users, groups, programs.split(":") if programs else [])
        linux.become_root()
        if not linux.is_single(users):
            become_command()
        from .emulation import Emulation

        emulation = Emulation()
        child = os.fork()
        if not child:
            linux.die_with_parent()
            emulation.cover_this_process()
            become_command()
        endings = select.poll()
        endings.register(linux.open_process(child), select.POLLIN)
        emulation.serve(endings)
        sys.exit(linux.exit_code(os.waitpid(child, 0)[1]))
    except OSError as error:
        sys.exit(f"{argv[0]} cannot be started: {error}")
