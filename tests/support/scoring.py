from clawtree.bench.scoring.verifier import Scoring, Verifier


async def verify(sandboxes, box, task, transcript, timeout_s):
    """By the task's checker alone."""
    return await Verifier(sandboxes, Scoring(timeout_s=timeout_s)).score(box, task, transcript)
