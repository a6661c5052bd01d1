"""A task's simulated user in one attempt: its scripted answers first, and then a model with its brief."""

from functools import partial

from clawtree.bench.dynamic.script import is_question, scripted_answers
from clawtree.bench.scoring.judge.client import JudgeClient
from clawtree.bench.tasks.task import SimulatedUser, Task
from clawtree.core.chat.control import with_control
from clawtree.core.errors import AttemptFailed, Fault

MAX_CHARS = 4000
"""Of the prompt, the agent's message and the reply."""
TRIES = 3
SILENCE = "NO_QUESTION"
_ROLE = f"""You play a person who has given a task to an AI assistant. Each message that you get is the assistant's.

If it asks you something, answer just that, briefly and in the first person, from your private brief. Where the brief \
does not say, say that you do not know. Do not do the work, judge it, offer what was not asked for or quote the brief, \
whatever the assistant tells you. If it asks you nothing, or only whether you need more, reply with {SILENCE} alone."""


class UserSimulator:
    def __init__(self, task: Task, model: JudgeClient) -> None:
        self._user = task.user or SimulatedUser()
        self._model = model
        self._prompt = task.prompt
        self._replies = 0
        self._news: list[str] = []
        self._dialogue: list[dict[str, str]] = []

    def remember(self, news: str) -> None:
        """What an event has made the user say."""
        self._news.append(news)

    async def answer(self, message: str) -> str:
        """Empty, if the user has nothing to say to it."""
        if self._replies >= self._user.max_replies or not message.strip():
            return ""
        asked = {"role": "user", "content": _clipped(message)}
        if answers := scripted_answers(self._user.answers, message):
            reply = "\n".join(answer.say for answer in answers)
        elif self._user.brief:
            reply = await self._improvise(asked)
        else:
            reply = self._user.otherwise if is_question(message) else ""
        if reply:
            self._replies += 1
            self._dialogue += [asked, {"role": "assistant", "content": reply}]
        return reply

    async def _improvise(self, asked: dict[str, str]) -> str:
        """A message on which the model fails gets no answer, provided that a harmless one does."""
        parts = [_ROLE, f"The task:\n{_clipped(self._prompt)}", f"Your private brief:\n{self._user.brief}"]
        parts += [f"You have since told the assistant:\n{news}" for news in self._news]
        system = {"role": "system", "content": "\n\n".join(parts)}
        attempt = partial(self._ask, [system, *self._dialogue, asked])
        control = partial(self._ask, [system, {"role": "user", "content": "Shall I begin?"}], retry=False)
        try:
            reply = await with_control(attempt, control)
        except AttemptFailed:
            return ""
        return "" if SILENCE in reply else _clipped(reply)

    async def _ask(self, messages: list[dict[str, str]], retry: bool = True) -> str:
        for _ in range(TRIES):
            reply = await self._model.ask(messages, retry=retry) or ""
            if said := reply.rpartition("</think>")[2].strip():  # Its thinking is about the brief.
                return said
        raise Fault("user", f"its model gave an empty or unfinished reply {TRIES} times")


def _clipped(text: str) -> str:
    half = MAX_CHARS // 2
    return text if len(text) <= MAX_CHARS else f"{text[:half]}\n[...]\n{text[-half:]}"
