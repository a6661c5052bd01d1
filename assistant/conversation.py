"""The agent's calls to its model, kept in the form that `collect` keeps a teacher's."""

import asyncio

from clawtree.actors.rollout.gui.model import Chat
from clawtree.actors.rollout.gui.replies import with_calls
from clawtree.core.errors import AttemptFailed, Fault
from clawtree.proxy.backends.endpoint import EndpointBackend
from clawtree.proxy.chat import ApiError, ContextOverflow
from clawtree.proxy.dialects.openai.chat import decode
from clawtree.proxy.sessions.call_tree import CallTree
from clawtree.proxy.sessions.requests import RequestKeeper


class Conversation:
    """One task's model calls. They go straight to the proxy's back end, so a task needs no Ray."""

    def __init__(self, backend: EndpointBackend, timeout_s: float) -> None:
        self.waited_s = 0.0
        self.tree = CallTree()
        self._backend = backend
        self._timeout_s = timeout_s
        self._requests = RequestKeeper(self.tree.images)

    async def reply(self, messages: Chat, scripted: str | None = None) -> str:
        request = decode({"messages": list(messages)})
        try:
            async with asyncio.timeout(self._timeout_s):
                accepted = await self._backend.accept(self.tree, request, seed=0)
                reply = await accepted.reply()
        except ContextOverflow:
            raise Fault("engine", "the prompt does not fit the model; lower gui.history, or raise `context`") from None
        except (ApiError, AttemptFailed) as error:
            raise Fault("engine", str(error)) from None
        except TimeoutError:
            raise Fault("engine", f"the model did not reply within {self._timeout_s:g} s") from None
        self.tree.calls[reply.call].request = self._requests.keep(reply.call, request)
        return with_calls(reply.message.content, ((call.name, call.arguments) for call in reply.message.tool_calls))

    async def close(self) -> None:
        await self._backend.close()
