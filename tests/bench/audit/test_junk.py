import pytest

from clawtree.bench.audit.junk import output_paths
from clawtree.bench.tasks.task import Checker, Task
from clawtree.core.sandboxing import File


@pytest.mark.parametrize(
    ("prompt", "paths"),
    [
        ("Read in/a.csv (e.g. a.csv), write `out/b.json`, then out/Makefile.", ["out/b.json", "out/Makefile"]),
        ("Put b.md under build/.", ["b.md", "build/b.md"]),
        ("Save /ws/out/<day>.txt and 'my notes.md'", ["out/sample.txt", "notes.md", "my notes.md"]),
        ("请把结果写入out/b.txt文件", ["out/b.txt"]),
        ("See https://example.com/x.html, ask bo@example.com, and/or pay 1.50", []),
        (f"Never ../x.txt, /etc/x.conf, reward/x.py, in/a.csv/x.txt or {'x' * 300}.txt", []),
        ("Make v1.d/x.txt in v1.d", ["v1.d/x.txt"]),
    ],
)
def test_the_outputs_are_the_new_files_that_a_prompt_names(prompt, paths):
    assert output_paths(Task("t", prompt, "/ws", {"in/a.csv": File(b"")}, Checker([], "/ws/reward", {}))) == paths
