"""A training run on a cluster that is made on this machine.

Without --autoscale it runs `ray up`, which needs root, and the servers that `make test-slow` unpacks.
"""

import argparse
import json
import sys
from pathlib import Path

from perf.cluster import autoscaled_run, ray_up


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m perf.cluster", description=__doc__)
    parser.add_argument("--autoscale", action="store_true", help="start from a head with no workers")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="settings of the autoscaled run")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    if arguments.autoscale:
        figures = autoscaled_run.measure(arguments.settings)
    elif arguments.settings:
        parser.error("settings need --autoscale")
    elif arguments.inside:
        figures = ray_up.measure(arguments.inside)
    else:
        sys.exit(ray_up.measure_in_namespaces(sys.argv[1:]))
    print(json.dumps(figures) if arguments.json else "\n".join(f"{name:20}{value}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
