"""How long a search of the assistant's memory takes: `python -m perf.memory [COUNT]`."""

import itertools
import json
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from clawtree.assistant.memory.store import Memory

SEARCHES = 100
BATCH = 500
PEOPLE = ["Ada", "Bo", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana", "Ivo", "Jun"]
HABITS = ["takes bus", "parks in bay", "orders dish", "has locker", "sits at desk"]
NEEDLE = "I am allergic to peanuts"
PARAPHRASE = "Which food makes me ill?"


def measure(count: int) -> dict[str, object]:
    numbered = ((person, habit, n) for n in itertools.count(1) for person in PEOPLE for habit in HABITS)
    texts = [NEEDLE, *(" ".join(map(str, words)) for words in itertools.islice(numbered, count - 1))]
    with tempfile.TemporaryDirectory() as folder, closing(Memory(Path(folder, "memory.sqlite"), "ada")) as memory:
        for start in range(0, count, BATCH):
            memory.add(texts[start : start + BATCH])
        times = []
        cpu = []
        for query in [PARAPHRASE, *(f"Where does {PEOPLE[n % 10]} leave the car on day {n}?" for n in range(SEARCHES))]:
            started = time.perf_counter()
            used = time.process_time()
            memory.search(query, 5)
            times.append(1000 * (time.perf_counter() - started))
            cpu.append(1000 * (time.process_time() - used))
        return {
            "memories": len(memory.facts()),
            "first_ms": round(times[0], 1),
            "median_ms": round(statistics.median(times[1:]), 1),
            "p95_ms": round(statistics.quantiles(times[1:], n=20)[-1], 1),
            "median_cpu_ms": round(statistics.median(cpu[1:]), 1),
            "paraphrase_found": memory.search(PARAPHRASE, 1)[0][0].text == NEEDLE,
        }


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) if sys.argv[1:] else 10_000), indent=2))
