"""A reply's log-probabilities, as OpenAI's and Google's APIs list them."""

from clawtree.proxy.chat import TokenLogprob
from clawtree.proxy.dialects.fields import Json

_LEAST = -9999.0  # JSON has no minus infinity.


def openai_logprobs(tokens: list[TokenLogprob]) -> list[Json]:
    def entry(token: bytes, logprob: float) -> Json:
        return {"token": token.decode(errors="replace"), "bytes": list(token), "logprob": max(logprob, _LEAST)}

    return [entry(each.token, each.logprob) | {"top_logprobs": [entry(*top) for top in each.top]} for each in tokens]


def gemini_logprobs(tokens: list[TokenLogprob]) -> Json:
    """Return the fields of a candidate, whose reply has at least one token."""

    def entry(token: bytes, logprob: float) -> Json:
        return {"token": token.decode(errors="replace"), "logProbability": max(logprob, _LEAST)}

    chosen = [entry(each.token, each.logprob) for each in tokens]
    total = sum(each["logProbability"] for each in chosen)
    top = [{"candidates": [entry(*top) for top in each.top]} for each in tokens]
    result = {"chosenCandidates": chosen, "topCandidates": top, "logProbabilitySum": total}
    return {"avgLogprobs": total / len(tokens), "logprobsResult": result}
