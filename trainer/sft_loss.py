"""The supervised loss: the mean negative log-probability of the replies' tokens."""

from clawtree.trainer.forest.executor import ForestExecutor
from clawtree.trainer.forest.forest import Forest


def imitation_gradient(policy: ForestExecutor, forest: Forest) -> dict[str, float]:
    """A token that several conversations share is computed once, and counts once for each of them."""
    count = len(forest.targets.tokens)
    logprobs, entropy = policy.backward(forest, lambda at, outputs: -outputs[:, 0].sum() / count).unbind(1)
    return {"loss": -float(logprobs.mean()), "entropy": float(entropy.mean())}
