"""Fit subtitles to a video that has been cut."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from clawtree.bench.suite.desk import Desk
from clawtree.bench.suite.draw import Draw
from clawtree.bench.suite.formats import (
    cents,
    clock,
    csv_text,
    lines_text,
    minutes,
)
from clawtree.bench.suite.outputs import Draft, Text

BRIEF = """
We re-edited the training video, so its subtitles are out of step. `input/original.srt` matches the old video, and
`input/cuts.csv` lists the stretches that we cut out of it, in seconds of the old video. Please write `output/final.srt`
in the same format, with the cues in the same order, numbered from 1, and one blank line between them.

- [1 inside] Drop cues that lie entirely within a cut.
- [1 shift] Every time moves earlier by the amount of video that was cut before it.
- [1 intro] We also added an intro of $intro seconds at the very start, so every time moves later by that much.
- [2 partial] A cue that starts or ends within a cut keeps only the part of its time that was not cut, and all its text.
- [2 sounds] Remove text lines that are only a sound in square brackets, such as `[music]`. Drop cues left without text.
- [3 overlap] Cuts can overlap each other. Video that is in two cuts was still removed only once.
- [3 short] Last of all, lengthen each cue that is shorter than one second to one second by moving its end, but never
  past the start of the next cue that remains.
"""
OPTIONS = {"intro": (4, 7.5, 12)}
SPEECH = ["Open the {} panel.", "Now check the {} valve.", "This is the {} line.", "Wait for [OK] on the {} screen."]


def _srt(cues: Sequence[Sequence[Any]]) -> str:
    def stamp(ms: int) -> str:
        return f"{clock(ms // 60_000)}:{ms // 1000 % 60:02},{ms % 1000:03}"

    blocks = (lines_text([str(n), f"{stamp(a)} --> {stamp(b)}", *text]) for n, (a, b, text) in enumerate(cues, 1))
    return "\n".join(blocks)


def build(d: Draw) -> Draft:
    old, new = 0, int(d["intro"] * 1000)
    cuts, before = [], []
    after: list[list[Any]] = []
    for case in d.cases(d.by_level(16, 22, 30), "plain plain plain inside shift partial sounds overlap short"):
        gap, length = d.between(1, 90) * 10, d.between(30, 90) * 10 if case == "short" else d.between(150, 600) * 10
        old, new, margin = old + gap, new + gap, d.between(50, 900) * 10
        speech = [d.pick(SPEECH).format(word) for word in d.words(d.between(int(case != "sounds"), 2))]
        text = [d.pick(["[music]", "[door closes]", "[beeping]"]), *speech] if case == "sounds" else speech
        if case in ("inside", "shift", "overlap"):
            end = old + length + 2 * margin
            cuts += [[old, end - margin], [old + margin, end]] if case == "overlap" else [[old, end]]
            before += [] if case == "shift" else [[old + margin, end - margin, text]]
            old = end
            continue
        kept, lead = length, 0
        if case == "partial":
            kept = d.between(60, length // 10 - 30) * 10
            lead = d.pick([0, margin])
            cuts.append([old, old + lead + length - kept] if lead else [old + kept, old + length + margin])
        before.append([old + lead, old + lead + length, text])
        after += [[new, new + kept, speech]] if speech else []
        old, new = old + length + margin * (case == "partial"), new + kept
    for cue, following in zip(after, [*after[1:], [new + 1000]]) if d.has("short") else []:
        cue[1] = max(cue[1], min(cue[0] + 1000, following[0]))
    files = {
        "input/original.srt": _srt(before),
        "input/cuts.csv": csv_text("from_s,to_s", d.shuffled([start / 1000, end / 1000] for start, end in cuts)),
    }
    return Draft(files, [Text("output/final.srt", _srt(after))])


def solve(w: Desk) -> None:
    cuts: list[list[int]] = []
    for start, end in sorted([10 * cents(row["from_s"]), 10 * cents(row["to_s"])] for row in w.rows("input/cuts.csv")):
        if cuts and start < cuts[-1][1] and w.follows("overlap"):
            cuts[-1][1] = max(end, cuts[-1][1])
        else:
            cuts.append([start, end])

    def moved(time: int) -> int:
        cut = sum(min(time, end) - start for start, end in cuts if start < time)
        return time - cut * w.follows("shift") + int(w["intro"] * 1000) * w.follows("intro")

    cues: list[list[Any]] = []
    for block in w.files["input/original.srt"].split("\n\n"):
        _, times, *text = block.splitlines()
        start, end = (minutes(at[:5]) * 60_000 + int(at[6:].replace(",", "")) for at in times.split(" --> "))
        inside = any(low <= start and end <= high for low, high in cuts)
        text = [line for line in text if not (w.follows("sounds") and re.fullmatch(r"\[[^]]*\]", line))]
        if text and not (inside and w.follows("inside")):
            cues.append([moved(start), moved(end) if w.follows("partial") else moved(start) + end - start, text])
    for at, cue in enumerate(cues):
        if w.follows("short") and cue[1] - cue[0] < 1000:
            cue[1] = min([cue[0] + 1000, *(later[0] for later in cues[at + 1 :])])
    w.files["output/final.srt"] = _srt(cues)
