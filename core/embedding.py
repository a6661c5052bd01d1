"""Sentence embeddings of whole texts, by mean pooling over every token.

`SentenceTransformer.encode` cuts a text off at the model's length. Here a long text is cut into windows of tokens,
whose states are pooled together. The assistant's memory stores these vectors, so they must not change.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from clawtree.core.errors import InputError
from clawtree.core.storage.disk import user_path

WINDOW = 256
"""The length that MiniLM was trained on. Most prompts are longer, and two that only open alike must differ."""
BATCH = 16


class Embedder:
    """A sentence encoder from the Hugging Face Hub or a folder. Call it with texts to get a unit vector for each."""

    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            source = str(user_path(name))
            self._tokenizer, self._model = _load(source)
            self(["Two texts", "of different lengths show that it can pad."])
        except Exception as error:  # The hub's errors share no base class with those of its HTTP client.
            raise InputError(
                f"--embedder {name} cannot be loaded ({type(error).__name__}); "
                "give a sentence encoder with safetensors weights, as a Hugging Face name or a folder"
            ) from None

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        windows = self._tokenizer(
            list(texts),
            max_length=min(WINDOW, self._tokenizer.model_max_length),
            truncation=True,
            padding=True,
            return_overflowing_tokens=True,
            return_tensors="pt",
        )
        sums = []
        for ids, mask in zip(windows["input_ids"].split(BATCH), windows["attention_mask"].split(BATCH), strict=True):
            states = self._model(input_ids=ids, attention_mask=mask).last_hidden_state
            sums.append((states * mask[..., None]).sum(1))
        pooled = torch.zeros(len(texts), sums[0].shape[1])
        pooled.index_add_(0, windows["overflow_to_sample_mapping"], torch.cat(sums))
        return torch.nn.functional.normalize(pooled).numpy()


def _load(source: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model. A cached model is loaded without asking the Hub."""
    with suppress(Exception):
        # Load it by its folder: given a name, the Hub's client makes a request even for local files.
        weights = None if os.path.isdir(source) else try_to_load_from_cache(source, "model.safetensors")
        folder = os.path.dirname(weights) if isinstance(weights, str) else source
        return _from_pretrained(folder, local=True)
    return _from_pretrained(source, local=False)


def _from_pretrained(source: str, *, local: bool) -> tuple[Any, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, local_files_only=local, trust_remote_code=False)
    model = transformers.AutoModel.from_pretrained(
        source, local_files_only=local, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
    )
    return tokenizer, model
