"""What the model is asked about an app. Each request opens with a heading that names its step."""

from collections.abc import Sequence

from clawtree.core.reading.fields import Fields
from clawtree.synth.prompts import as_json, bullets

TASKS = 8

_APP_RULES = """\
The app is one HTML file with its styles and scripts inside. It runs with no network, in a window of 390 by 844 pixels.
- It looks and works like a real phone app, with several screens, forms, lists that scroll, and invented, lifelike data.
- All that a user can change lives in one JSON state, and each screen is drawn from that state alone. It uses no \
storage, timers, clock or Math.random.
- In the state, `ui` holds the open screen, filters and unsaved forms, and nothing else does. Lists hold objects that \
each have a unique `id`. New items go to the end.
- Everything that can be tapped or typed into has a unique `data-testid`. A text field keeps its focus while it is \
typed into. There is no <select>, alert() or confirm().
- `window.__ENV__` has `ENV_ID`; `reset(options)`, which builds the first state anew and draws it; `getState()`, which \
returns a copy of the state; and `step({action})`, which carries out "back" and "home".
- The script ends by calling reset({}) and setting `window.__ENV_READY__ = true`."""

_TASK_RULES = """\
An agent sees only screenshots and the instruction. It taps, swipes and types, and may give a final answer. A task is
{"id": SHORT_NAME, "instruction": TEXT, "goal": [CRITERION, ...], "changes": [PATH, ...], "solution": [STEP, ...], \
"misses": [[STEP, ...], ...], "max_steps": NUMBER}
- The instruction is in the user's voice, has one right result, names no test id, and does not give an answer away.
- The goal is false in the first state, and checks all that the instruction asks and nothing else. A criterion is \
{"name": TEXT, "path": PATH, "op": OP, "value": VALUE}. Its path has dotted keys, `[0]`, `[last]`, `[*]` to map over a \
list and `[?id=x]` to filter one, as in `notes[?id=n2][0].title`. The ops are eq, ne, lt, lte, gt, gte, in, contains, \
not_contains, exists, absent, len_eq, set_eq, and same_text, which ignores letter case.
- A question says what form its answer takes. Its criterion is {"source": "answer", "op": "same_text", "value": TEXT}, \
or {"source": "answer", "op": "approx", "extract": "single_number", "value": NUMBER}.
- `changes` lists all that the solution changes outside `ui`; any other change scores 0. These paths use ids: \
`notes.n2.title` is an edit, `notes.n2` a removal, `notes.+` one new item, `settings.dark` a value.
- The solution starts from the first state, and ends with the step that completes the task. A step is \
{"action": "tap", "id": TEST_ID}, {"action": "type", "id": TEST_ID, "text": TEXT}, {"action": "back"}, or \
{"action": "finish", "answer": TEXT}. Scrolling is done for you.
- `misses` has one or two attempts that can be carried out and are nearly right, such as one on the wrong item.
- `max_steps` is about three times the solution's length."""


def diagnosis(failures: Sequence[Fields]) -> str:
    return f"""# Diagnose failures

An agent that works on screens failed these tasks. Each has its score, what its verifier said, and its last actions.

{as_json(failures)}

Name up to five skills that it lacks, such as scrolling on to an item that is out of sight, or confirming a dialog. \
Put each in general words, with no names, values or wording from these tasks.

Answer with one JSON object: {{"weaknesses": [TEXT, ...]}}"""


def app(description: str, weaknesses: Sequence[str], number: int) -> str:
    variety = f"This is app {number} of its kind: give it a name, layout and data of its own.\n\n" if number > 1 else ""
    return f"""# Write an app

Write a mock app on which an agent can practise: {description}

{variety}{_practice(weaknesses)}{_APP_RULES}

Answer with one JSON object: {{"name": TEXT, "html": THE WHOLE FILE}}"""


def tasks(html: str, state: str, weaknesses: Sequence[str]) -> str:
    return f"""# Task an app

Write {TASKS} varied tasks for this app, from easy to hard. One or two are questions.

{html}

Its first state:

{state}

{_practice(weaknesses)}{_TASK_RULES}

Answer with one JSON object: {{"tasks": [TASK, ...]}}"""


def repair(html: str, unsound: Sequence[Fields], findings: Sequence[str]) -> str:
    about_tasks = f"These of its tasks fail:\n\n{as_json(unsound)}\n\n{_TASK_RULES}\n\n" if unsound else ""
    return f"""# Repair an app

{html}

{_APP_RULES}

{about_tasks}What was found in a browser:
{bullets(findings)}

Answer with one JSON object that has only what you change: {{"html": THE WHOLE FILE, "tasks": [TASK, ...]}}. \
A task replaces the one with its id."""


def review(html: str, sound: Sequence[Fields]) -> str:
    return f"""# Review an app

{html}

The solutions of these tasks are known to meet their goals. An agent sees only the screen and the instruction.

{as_json(sound)}

A task is flawed if its goal demands what the instruction does not say, leaves out what it does say, or refuses a \
right result; or if the instruction is ambiguous or gives its answer away.

Answer with one JSON object, in which `flawed` may be empty: {{"flawed": {{TASK ID: REASON, ...}}}}"""


def _practice(weaknesses: Sequence[str]) -> str:
    return f"The agent needs practice in these, so call for them:\n{bullets(weaknesses)}\n\n" if weaknesses else ""
