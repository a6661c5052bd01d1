import random
from contextlib import suppress

import pytest

from clawtree.proxy.chat import ContextOverflow
from clawtree.proxy.sessions import waiting


@pytest.mark.parametrize("seed", range(20))
def test_only_seconds_in_which_an_accepted_call_waited_count(seed, monkeypatch):
    draw = random.Random(seed)
    calls = [(start := draw.randrange(1, 40), start + draw.randrange(1, 9), draw.random() < 0.5) for _ in range(8)]
    time = waiting.WaitingTime()
    waits = [time.counting() for _ in calls]
    for now in range(50):
        monkeypatch.setattr(waiting.time, "monotonic", lambda now=now: now)
        for wait, (start, end, refused) in zip(waits, calls, strict=True):
            if now == start:
                wait.__enter__()
            if now == end:
                with suppress(ContextOverflow):
                    wait.__exit__(*((ContextOverflow, ContextOverflow(9, 8), None) if refused else (None,) * 3))
    assert time.seconds() == len(
        {second for start, end, refused in calls if not refused for second in range(start, end)}
    )
