import json
import random
import tracemalloc

import pytest

from clawtree.core.errors import InputError
from clawtree.core.reading.json_records import records


def random_value(rng, depth=0):
    if depth < 3 and rng.random() < 0.6:
        return {f"k{number}": random_value(rng, depth + 1) for number in range(rng.randrange(4))}
    return rng.choice([None, False, -1.5e-7, 10**20, [[], {}], 'a"\\\n{世\U0001f600]' * rng.randrange(30)])


@pytest.mark.parametrize("seed", range(10))
def test_each_record_is_read_again_from_its_position(tmp_path, seed):
    rng = random.Random(seed)
    values = [{"value": random_value(rng)} for _ in range(12)]
    texts = {
        "a.jsonl": "\n".join(json.dumps(value, ensure_ascii=False) for value in values),
        "a.json": json.dumps(values, indent=rng.choice([None, 0, 2]), ensure_ascii=rng.random() < 0.5),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, rng.choice(["utf-8", "utf-8-sig"]), newline=rng.choice(["\n", "\r\n"]))
        assert [json.loads(record.text()) for record, _ in records(tmp_path / name)] == values


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [("a.jsonl", '{"a": 1}\n{"a": "', "line 2 has over 4 MB"), ("a.json", '[{"a": "', "save it as JSON Lines")],
)
def test_a_huge_record_is_refused_without_being_read_whole(tmp_path, name, start, message):
    with (tmp_path / name).open("w") as file:
        file.write(start)
        file.truncate(2 << 30)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            list(records(tmp_path / name, 4 << 20))
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()
