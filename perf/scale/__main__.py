"""The command line of the full-size batches."""

import argparse
import json
import sys

from clawtree.jobs.config.recipe import load_settings
from perf.scale.recipes import figures_of, gpu_recipes
from perf.scale.workload import SHAPES

COLUMNS = ("head_gb", "head_limit_gb", "learner_peak_gb", "estimate_gb", "pass_tokens", "over_least", "busy")


def main() -> None:
    shipped = gpu_recipes()
    parser = argparse.ArgumentParser(
        prog="python -m perf.scale", description="A full-size batch of each GPU recipe, with no weights."
    )
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--recipe", action="append", choices=shipped, help="only this one; may be repeated")
    parser.add_argument("--groups", type=int, help="in place of each recipe's algorithm.groups_per_step")
    parser.add_argument("--shape", choices=SHAPES, default="thinking", help="the length of the turns")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="settings on top of each recipe")
    options = parser.parse_args()
    if options.groups is not None and options.groups < 1:
        parser.error("--groups must be above 0")
    overrides = [f"algorithm.groups_per_step={options.groups}"] if options.groups else []

    table = sys.stderr if options.json else sys.stdout
    print(f"{'recipe':24}", *(f"{column:>16}" for column in COLUMNS), file=table)
    recipes = {}
    for name in options.recipe or shipped:
        recipes[name] = figures_of(load_settings(name, [*overrides, *options.settings]), options.shape)
        print(f"{name:24}", *(f"{recipes[name][column]:>16}" for column in COLUMNS), file=table, flush=True)
    if options.json:
        print(json.dumps({"recipes": recipes}))


if __name__ == "__main__":
    main()
