"""The cores that a run's single processes take at the pace of 20,000 rollouts. `key=value` words are settings."""

import argparse
import logging
import sys
from contextlib import redirect_stdout

from clawtree.cli.arguments import report
from perf.buffer.measure import FULL_CONCURRENCY, Load, measure
from perf.rollouts.workload import GROUP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--fraction", type=float, default=0.25, help="of 200 rollouts a second")
    parser.add_argument("--in-flight", type=int, default=FULL_CONCURRENCY)
    parser.add_argument("--nodes", type=int, default=304)
    parser.add_argument("--batch", type=int, default=1024, help="the rollouts of one step")
    parser.add_argument("--steps", type=int, default=3, help="that are measured, after one that is not")
    arguments = parser.parse_args()
    load = Load(arguments.fraction, arguments.in_flight, arguments.nodes, arguments.batch, arguments.steps)
    if min(vars(load).values()) <= 0 or load.batch % GROUP or load.in_flight < load.nodes:
        parser.error(f"give numbers above 0, a batch that is a multiple of {GROUP}, and a rollout for each node")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("clawtree").setLevel(logging.INFO)
    with redirect_stdout(sys.stderr):  # Ray prints its warnings.
        figures = measure(load, arguments.settings)
    report(figures, arguments.json)


if __name__ == "__main__":
    main()
