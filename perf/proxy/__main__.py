"""The command line of the proxy's benchmark."""

import argparse
import json
import sys
from typing import Any

from clawtree.core.errors import ClawtreeError
from perf.proxy.comparison import compare
from perf.proxy.peers import PEERS
from perf.proxy.workload import Json


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m perf.proxy", description="The proxy against three peer gateways.")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1, 256], metavar="N", help="default: 1 256")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="default: all")
    options = parser.parse_args()
    if not all(1 <= level <= 512 for level in options.concurrency):
        parser.error("--concurrency must be from 1 to 512")
    try:
        figures = _rounded(compare(sorted(set(options.concurrency)), options.peers))
    except ClawtreeError as error:
        sys.exit(f"perf.proxy: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    print(json.dumps(figures) if options.json else _table(figures))


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_rounded, value))
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return round(value, 3) if isinstance(value, float) else value


def _table(figures: Json) -> str:
    lines = [f"{name:30}{value}" for name, value in figures.items() if name != "by_concurrency"]
    for level, gateways in figures["by_concurrency"].items():
        lines += ["", f"{f'At concurrency {level}':30}{'CPU ms per call':>16}{'MB per rollout':>16}"]
        for name, row in gateways.items():
            lines.append(f"{name:30}{row['cpu_ms_per_call']:16.2f}{row['mb_per_rollout']:16.2f}")
            lines += [f"  {part:28}{spent:16.2f}" for part, spent in row.get("cpu_ms_by_part", {}).items()]
            if "ray_daemons_ms_per_call" in row:
                lines.append(f"  {'not counted: Ray daemons':28}{row['ray_daemons_ms_per_call']:16.2f}")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
