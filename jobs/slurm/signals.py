"""The signals by which Slurm announces a job's end."""

import signal


class Signals:
    """A record of the signals that this process has received. Once it is made, they no longer end the process."""

    def __init__(self) -> None:
        self.warned = False
        """Whether SIGUSR1 has come, which `sbatch --signal` sends ahead of the time limit."""
        self.terminations = 0
        """The count of SIGTERM and SIGINT."""
        signal.signal(signal.SIGUSR1, self._note)
        signal.signal(signal.SIGTERM, self._note)
        signal.signal(signal.SIGINT, self._note)

    def _note(self, number: int, frame: object) -> None:
        if number == signal.SIGUSR1:
            self.warned = True
        else:
            self.terminations += 1
