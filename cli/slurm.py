"""What clusters/slurm.sbatch runs. It takes the arguments of `clawtree train`, and exits as that does."""

import logging
import sys

from clawtree.cli.arguments import settings_from
from clawtree.cli.main import VERBOSE, reporting_errors
from clawtree.jobs.slurm.signals import Signals


def main(arguments: list[str]) -> None:
    signals = Signals()  # Before the imports, which are slow on a network file system.
    from clawtree.jobs.slurm.batch import BatchJob

    with reporting_errors():
        if VERBOSE in arguments:
            logging.getLogger("clawtree").setLevel(logging.DEBUG)
        without_flags = [argument for argument in arguments if not argument.startswith("--")]
        settings = settings_from([*without_flags, "ray.address=auto"])
        sys.exit(BatchJob(arguments, settings, signals).run())


if __name__ == "__main__":
    main(sys.argv[1:])
