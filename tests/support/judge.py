"""A judge's OpenAI-compatible server on a loopback port."""

import json
import re
from contextlib import contextmanager

from tests.support.chat_server import running_chat_server

JUDGE_KEY = "judge-secret"


def grades(*scores, notes="Fair."):
    named = {f"criterion_{number}": score for number, score in enumerate(scores, 1)}
    return f"I read it.\n```json\n{json.dumps({'notes': notes, 'scores': named})}\n```"


def exhibits(request):
    """By title, as a judge that follows its instructions would tell them apart."""
    system, user = (message["content"] for message in request["messages"][:2])
    mark = re.search(r'"END (\w+)"', system)[1]
    return dict(re.findall(rf"^BEGIN {mark} ([^\n]*)\n(.*?)\nEND {mark}$", user, re.MULTILINE | re.DOTALL))


@contextmanager
def running_judge(*replies):
    """Gives `replies` in turn, and repeats the last: text, a whole choice, (status, error), or a function of the
    request that returns one of these."""

    def answer(request):
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, tuple):
            return reply
        return {"choices": [reply if isinstance(reply, dict) else {"message": {"content": reply}}]}

    with running_chat_server(JUDGE_KEY, "wise", answer) as server:
        server.replies = list(replies)
        yield server
