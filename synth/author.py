"""One draft's exchanges with the model, and its count of repairs."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Generic, TypeVar

from clawtree.core.chat.errors import Refused
from clawtree.core.errors import Fault, InputError, require
from clawtree.core.reading.fields import Fields, encodable
from clawtree.synth.client import Chat, ModelReply, WriterModel
from clawtree.synth.journal import Stage, SynthesisJournal, Value
from clawtree.synth.replies import find_object

T = TypeVar("T")
MAX_REPAIRS = 3
ANSWERS = 3
REPAIR = "repair"
_CUT = "it was cut off at the token limit, so write less"


class Rejected(Exception):
    """A draft is given up, at this stage."""

    def __init__(self, stage: Stage, detail: str) -> None:
        super().__init__(stage, detail)
        self.stage = stage
        self.detail = detail


@dataclass(frozen=True)
class Question(Generic[T]):
    """One request to the model, and the way to read its answer from a JSON object with these `keys`."""

    step: str
    text: str
    keys: Collection[str]
    read: Callable[[Fields], T]
    """The reader of the answer. The model is shown any `InputError` that it raises."""


class Author:
    """Asks the model the questions of one draft. Answers are journalled, so a resumed run does not pay again."""

    def __init__(self, draft: str, journal: SynthesisJournal, model: WriterModel) -> None:
        self._draft = draft
        self._journal = journal
        self._model = model
        self._asked: Counter[str] = Counter()

    @property
    def repairs(self) -> int:
        return self._asked[REPAIR]

    async def write(self, question: Question[T], stage: Stage = "format") -> T:
        """Ask for a part of the draft. An unusable answer goes back to the model, and costs a repair."""
        step = question.step
        complaint: Chat = ()
        while True:
            reply = await self._ask(step, question, complaint, stage, greedy=False)
            try:
                return _read(question, reply)
            except InputError as error:
                self.require_repairs_left(stage, f"the reply cannot be used: {error}")
                step = REPAIR
                complaint = _complaint(reply, error)

    async def consult(self, question: Question[T]) -> T:
        """Ask for a verdict, with greedy decoding.

        An unusable answer is not the task's fault, so it costs no repair.
        """
        complaint: Chat = ()
        for _ in range(ANSWERS):
            reply = await self._ask(question.step, question, complaint, "review", greedy=True)
            try:
                require(not reply.cut, _CUT)  # What looks like a verdict may be a thought on the way to one.
                return _read(question, reply)
            except InputError as error:
                complaint = _complaint(reply, error)
                cause = str(error)
        raise Rejected("review", f"the {question.step} is unusable {ANSWERS} times over: {cause}")

    def require_repairs_left(self, stage: Stage, problem: str) -> None:
        if self.repairs >= MAX_REPAIRS:
            raise Rejected(stage, problem)

    async def _ask(
        self, step: str, question: Question[T], complaint: Chat, stage: Stage, *, greedy: bool
    ) -> ModelReply:
        async def ask() -> Value:
            messages = [{"role": "user", "content": encodable(question.text)}, *complaint]
            return asdict(await self._model.ask(messages, greedy=greedy))

        self._asked[step] += 1
        try:
            return ModelReply(**await self._journal.once(self._draft, f"{step}-{self._asked[step]}", ask))
        except Refused as refusal:
            if not greedy and self._asked.total() == 1:  # Nothing that the model wrote is to blame.
                raise Fault("endpoint", f"it refuses a draft's first request: {refusal.detail}") from None
            raise Rejected(stage, f"the endpoint refuses its text: {refusal.detail}") from None


def count_repairs(steps: Sequence[str]) -> int:
    return sum(step.startswith(f"{REPAIR}-") for step in steps)


def _read(question: Question[T], reply: ModelReply) -> T:
    try:
        return question.read(find_object(reply.text, question.keys))
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except InputError:
        if reply.cut:
            raise InputError(_CUT) from None
        raise


def _complaint(reply: ModelReply, error: InputError) -> Chat:
    return [
        {"role": "assistant", "content": encodable(reply.text[:1000] if reply.cut else reply.text) or "..."},
        {"role": "user", "content": encodable(f"That cannot be used: {error}. Give the whole JSON object again.")},
    ]
