"""The back end that plays a script as the harness's own tool calls. It records messages, and no tokens."""

from dataclasses import dataclass, field

import orjson

from clawtree.core.errors import Fault
from clawtree.core.records.messages import Message, Tool, ToolCall
from clawtree.core.records.rollout import Call, Finish
from clawtree.core.records.script import Script
from clawtree.proxy.chat import Answered, ChatReply, ChatRequest, Pending, estimate_tokens
from clawtree.proxy.rendering.tool_format import write_fence
from clawtree.proxy.sessions.call_tree import CallTree

_SHELL_TOOLS = ("bash", "shell", "exec", "exec_command", "run_shell_command", "run_command", "terminal")
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
"""mini-swe-agent goes on until this has run."""


@dataclass(frozen=True)
class ReplayBackend:
    """Answers with a script's questions, then its commands as calls to the harness's shell tool, then its farewell."""

    script: Script = field(default_factory=Script)

    def count_tokens(self, tree: CallTree, request: ChatRequest) -> int:
        return estimate_tokens(request)

    async def accept(self, tree: CallTree, request: ChatRequest, seed: int) -> Pending:
        history = tree.match(request.messages, request.tools)
        message = self._say(request, turn=sum(call is not None for call in history.matches.values()))
        prompt_tokens = estimate_tokens(request)
        reply_tokens = estimate_tokens(ChatRequest([message]))
        finish: Finish = "tool_calls" if message.tool_calls else "stop"
        call = Call(finish=finish, prompt_tokens=prompt_tokens, reply_tokens=reply_tokens)
        index = tree.record(history, call, message)
        return Answered(ChatReply(index, message, finish, prompt_tokens, reply_tokens))

    def _say(self, request: ChatRequest, turn: int) -> Message:
        """Return the script's reply for this turn."""
        replies = scripted_replies(self.script, request)
        return replies[min(max(turn - self.script.start, 0), len(replies) - 1)]


def takes_commands(request: ChatRequest) -> bool:
    """Return whether a request lets the model run a command. Any other asks for a title, or the like."""
    return bool(request.tools) or "```" in request.messages[0].content


def scripted_replies(script: Script, request: ChatRequest) -> list[Message]:
    """Return all of a script's replies, in the form that the harness behind this request takes."""
    if not takes_commands(request):
        return [Message("assistant", script.farewell)]
    commands = list(script.commands)
    if _SUBMIT in "".join(message.content for message in request.messages[:2]):
        commands.append(_SUBMIT)
    questions = [Message("assistant", question) for question in script.questions]
    if request.tools:
        calls = [Message("assistant", tool_calls=[_shell_call(request.tools, command)]) for command in commands]
        return [*questions, *calls, Message("assistant", script.farewell)]
    fences = [Message("assistant", write_fence(_without_fences(command))) for command in commands]
    return [*questions, *fences, Message("assistant", script.farewell.replace("```", "~~~"))]


def _without_fences(command: str) -> str:
    """Rewrite a command so that it holds no code fence, which the harness would take for the command's end."""
    if "```" not in command:
        return command
    mark = "FENCE"
    while mark in command:
        mark += "_"
    script = command.replace("```", f"@{mark}@")
    return f"read -rd '' script <<'{mark}'\n{script}\n{mark}\neval \"${{script//@{mark}@/$'\\140\\140\\140'}}\""


def _shell_call(tools: list[Tool], command: str) -> ToolCall:
    for tool in tools:
        names = [name for name in ("command", "cmd") if name in (tool.parameters.get("properties") or {})]
        if tool.name.lower() in _SHELL_TOOLS and names:
            arguments = {names[0]: command}
            if "description" in (tool.parameters.get("required") or []):
                arguments["description"] = "Work on the task"
            return ToolCall("", tool.name, orjson.dumps(arguments).decode())
    raise Fault("harness", f"it has no tool to replay a solution with; name its shell tool one of {_SHELL_TOOLS}")
