"""Texts as unit vectors, from a sentence encoder by mean pooling."""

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
"""What MiniLM was trained on. Most prompts are longer, and two that only open alike must not count as one."""
BATCH = 16


class Embedder:
    def __init__(self, name: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer, self._model = _load(str(user_path(name)))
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
    """A cached model is used without asking the hub."""

    def load(source: str, local: bool) -> tuple[Any, Any]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, local_files_only=local, trust_remote_code=False)
        return tokenizer, transformers.AutoModel.from_pretrained(
            source, local_files_only=local, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
        )

    with suppress(Exception):
        # By its folder: given a name, the hub's client makes a request of its own even for local files.
        weights = None if os.path.isdir(source) else try_to_load_from_cache(source, "model.safetensors")
        return load(os.path.dirname(weights) if isinstance(weights, str) else source, local=True)
    return load(source, local=False)
