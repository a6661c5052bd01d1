"""Near-duplicate filtering of prompts, by the cosine similarity of their embeddings."""

import asyncio
from collections.abc import Iterator, Sequence

import numpy as np

from clawtree.core.encoders import Encoder
from clawtree.jobs.reporting.terminal import progress
from clawtree.synth.journal import Stage

CHUNK = 32


class PromptIndex:
    """The embeddings of prompts, as named unit vectors."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._vectors = np.zeros((0, 0), np.float32)

    def __iter__(self) -> Iterator[tuple[str, np.ndarray]]:
        return zip(self._names, self._vectors, strict=False)

    def add(self, name: str, vector: np.ndarray) -> None:
        count = len(self._names)
        if count == len(self._vectors):
            self._vectors = np.resize(self._vectors, (2 * count + CHUNK, len(vector)))
        self._vectors[count] = vector
        self._names.append(name)

    def nearest(self, vector: np.ndarray) -> tuple[str, float]:
        if not self._names:
            return "", -1.0
        similarities = self._vectors[: len(self._names)] @ vector
        best = int(similarities.argmax())
        return self._names[best], float(similarities[best])


class DuplicateFilter:
    """Compares a draft's prompt with those of the kept tasks, and of the evaluation tasks to avoid.

    Looking up and adding never wait, so two drafts that finish together cannot both pass as new.
    """

    def __init__(self, embed: Encoder, threshold: float) -> None:
        self.kept = PromptIndex()
        self.avoided = PromptIndex()
        self._embed = embed
        self._threshold = threshold
        self._busy = asyncio.Lock()

    def learn(self, known: PromptIndex, prompts: Sequence[tuple[str, str]]) -> None:
        """Embed `(name, prompt)` pairs, and add them to `known`."""
        with progress() as show:
            for start in range(0, len(prompts), CHUNK):
                show(f"Embedding known prompts: {start} of {len(prompts)}")
                names, texts = zip(*prompts[start : start + CHUNK], strict=True)
                for name, vector in zip(names, self._embed(texts), strict=True):
                    known.add(name, vector)

    async def vector(self, prompt: str) -> np.ndarray:
        async with self._busy:
            return (await asyncio.to_thread(self._embed, [prompt]))[0]

    def rejection(self, vector: np.ndarray) -> tuple[Stage, str] | None:
        """Return the stage and the reason for which a draft with this prompt is rejected, if it is."""
        if reason := self.near_duplicate(self.kept, vector):
            return "duplicates", reason
        if reason := self.near_duplicate(self.avoided, vector):
            return "overlap", reason
        return None

    def near_duplicate(self, known: PromptIndex, vector: np.ndarray) -> str:
        """Name the known prompt that is too similar to this one. Return "" if none is."""
        name, similarity = known.nearest(vector)
        alike = similarity >= self._threshold - 1e-6
        return f"its prompt has a similarity of {similarity:.3f} to {name}" if alike else ""
