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
        opening = "".join(message.content for message in request.messages[:2])
        commands = list(self.script.commands)
        if _SUBMIT in opening:
            commands.append(_SUBMIT)
        takes_fences = not request.tools and "```" in request.messages[0].content
        turn = max(turn - self.script.start, 0) - len(self.script.questions)
        if turn >= len(commands) or not (request.tools or takes_fences):  # The latter asks for a title, or the like.
            farewell = self.script.farewell
            return Message("assistant", farewell.replace("```", "~~~") if takes_fences else farewell)
        if turn < 0:
            return Message("assistant", self.script.questions[turn])
        if takes_fences:
            return Message("assistant", write_fence(_without_fences(commands[turn])))
        return Message("assistant", tool_calls=[_shell_call(request.tools, commands[turn])])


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
