"""It logs its calls. Enter saves a file under the name that was typed."""

from tests.support.online.machine import Machine


def __getattr__(name):
    if name not in ("click", "doubleClick", "rightClick", "moveTo", "dragTo", "scroll", "hscroll", "write", "hotkey"):
        raise AttributeError(name)

    def call(*arguments, **options):
        machine = Machine()
        if machine.has("jammed"):
            raise OSError("no display")
        machine.log(name, *arguments)
        if arguments == ("enter",) and machine.typed().isalnum():
            (machine.disk / machine.typed()).touch()

    return call
