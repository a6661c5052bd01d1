"""One small task in each format."""

import json

from clawtree.bench.tasks.sources import load_tasks, scan_tasks
from clawtree.core.records.messages import Message
from clawtree.core.sandboxing import Command
from tests.support.scoring import verify

CHECK = "import json, os, sys\nprint(json.dumps({'done': os.path.exists(sys.argv[1] + '/done'), 'b': 0}, indent=1))\n"
RULE = {"name": "Tone", "file_path": "out/a.md", "scores": {"1": "Kind", "0.5": "Curt", "0": "Rude"}}
PINCH = """---
id: task_01_note
category: writing
grading_type: hybrid
timeout_seconds: 90
grading_weights: {automated: 1, llm_judge: 3}
workspace_files:
  - path: in/näme.txt
    content: |
      世界
  - {source: table.bin, dest: data.bin}
---

## Prompt

Write a note like this:

```
## Heading
```

## Expected Behavior

It reads first.

## Automated Checks

```python
def grade(transcript, workspace_path):
    import os
    print("0.9")
    messages = [event["message"] for event in transcript if event["type"] == "message"]
    calls = [item for message in messages for item in message["content"] if item["type"] == "toolCall"]
    return {
        "reward": os.path.exists(f"{workspace_path}/done"),
        "read": float(any(call["name"] == "read" and call["params"] == {"path": "a"} for call in calls)),
        "roles": [message["role"] for message in messages] == ["user", "assistant", "toolResult"],
        "never": 0,
        "remark": "no number",
    }
```

## LLM Judge Rubric

### Criterion 1: Clarity (Weight: 70%)

**Score 1.0**: Clear.

**Score 0.0**: Muddled.

### Criterion 2: Length (Weight: 30%)

Short is good.
"""
QUESTIONS = """uid,question,answer,source_files,difficulty
U1,"How much,
in 1941?","1,250",a.txt,hard
U2,Who?,Zoë,"a.txt
文.txt",easy
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text, indent=1, ensure_ascii=False))
    return folder


def clawgym(folder, **fields):
    files = {"data_entry.json": {"user_query": "Do 世界."} | fields, "reward/check.py": CHECK, "input_files/a.bin": "a"}
    return write(folder, files)


def record(**fields):
    files = [{"file_path": "input/é.csv", "content": "a\r\n"}, {"file_path": "reward/test.py", "content": CHECK}]
    hook = "python3 reward/test.py /root/.openclaw/workspace"
    return {"prompt": "Do\u2028世界.", "hook_code": hook, "input_files": files} | fields


def jsonl(path, *records):
    lines = (item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in records)
    return write(path.parent, {path.name: "".join(f"{line}\n" for line in lines)}) / path.name


def harbor(folder, test="echo 0 > /logs/verifier/reward.txt\n", toml="", **files):
    return write(folder, {"task.toml": toml, "instruction.md": "Do 世界.\n", "tests/test.sh": test} | files)


def pinchbench(folder, text=PINCH):
    return write(folder, {"tasks/task_01.md": text, "assets/table.bin": "1,2"}) / "tasks/task_01.md"


def jobbench(folder, rubrics=None):
    default = [{"rubric": "Sums", "weight": 3, "criterion": ["Has a total", "Is 12"]}, {"rubric": "Tone"}]
    files = {"task_folder/TASK_INSTRUCTIONS.txt": "Add 世界.\n", "task_folder/a.bin": "12", "task_card.md": "Secret"}
    return write(folder, files | {"RUBRICS.json": rubrics or {"rubrics": default}})


def officeqa(folder, table=QUESTIONS):
    return write(folder, {"qa.csv": table, "corpus/a.txt": "1,250", "corpus/文.txt": "Zoë"}) / "qa.csv"


def every_format(folder):
    clawgym(folder / "own", rules=[RULE])
    jsonl(folder / "lines.jsonl", record(), record(task_id="named"), record())
    write(folder, {"list.json": [record(task_id="first"), record(task_id="second")]})
    harbor(
        folder / "deep/dock", toml="[agent]\ntimeout_sec = 5\n", **{"environment/Dockerfile": "FROM x\nRUN a \\\n b"}
    )
    pinchbench(folder / "pinch")
    jobbench(folder / "jobs/clerk/task1")
    officeqa(folder / "office")
    return folder


def load(path):
    return list(load_tasks(str(path)))


def refusal(path):
    (bad,) = scan_tasks(str(path))[1]
    return f"{bad.problem}: {bad.detail}"


async def score(sandboxes, task, script="true", transcript=(), solve=False):
    box = await sandboxes.create(task.workdir, task.files, task.environment)
    await sandboxes.run(box, Command(["bash", "-c", script]))
    if solve:
        solution = task.solution
        result = await sandboxes.run(
            box, Command(solution.argv, solution.env, folders={solution.folder: solution.files})
        )
        transcript = [Message("assistant", result.stdout)]
    return await verify(sandboxes, box, task, transcript, 60)
