"""A vision-language model in this process, through transformers' own processor and `generate`."""

import asyncio
import io
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from clawtree.actors.model_files.local import Compute, read_config
from clawtree.core.errors import Fault, InputError
from clawtree.core.storage.images import from_data_url
from clawtree.grounding.inference.chat_model import Messages, processor_options
from clawtree.grounding.profile import GroundingProfile


class TransformersModel:
    def __init__(self, folder: Path, profile: GroundingProfile, compute: Compute) -> None:
        self._folder, self._sampling, self._compute = folder, profile.sampling, compute
        self._options = processor_options(profile, str(read_config(folder).get("model_type")))
        self._thread = ThreadPoolExecutor(1)

    async def start(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._load))

    async def reply(self, messages: Messages) -> str:
        try:
            return await asyncio.wrap_future(self._thread.submit(self._generate, messages))
        except (RuntimeError, ValueError, IndexError) as error:  # Such as too little memory for one large screenshot.
            raise Fault("engine", f"{type(error).__name__}: {error}"[:600]) from None

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _load(self) -> None:
        torch.set_num_threads(self._compute.threads())
        placement = "auto" if self._compute.device == "cuda" else None
        try:
            self._model: Any = transformers.AutoModelForImageTextToText.from_pretrained(
                self._folder, dtype=self._compute.dtype, device_map=placement
            )
            self._processor = _still_image_processor(self._folder, type(self._model.config))
        except (OSError, ValueError, KeyError, ImportError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"transformers cannot load {self._folder} ({cause}); try --engine vllm") from None
        # The profile alone decides the sampling, whatever the model's files suggest.
        own = self._model.generation_config
        self._model.generation_config = transformers.GenerationConfig(
            eos_token_id=own.eos_token_id, pad_token_id=own.pad_token_id
        )

    @torch.inference_mode()
    def _generate(self, messages: Messages) -> str:
        images: list[Image.Image] = []
        chat = [{"role": each["role"], "content": _parts(each["content"], images)} for each in messages]
        prompt = self._processor.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        opened = prompt.startswith(self._processor.tokenizer.bos_token or "\0")
        inputs = self._processor(
            text=[prompt], images=[images], add_special_tokens=not opened, return_tensors="pt", **self._options
        ).to(self._model.device, dtype=self._model.dtype)
        sampling = self._sampling
        drawn = {"temperature": sampling.temperature, "top_p": sampling.top_p or 1.0, "top_k": sampling.top_k or 0}
        torch.manual_seed(zlib.crc32(prompt.encode()))
        output = self._model.generate(
            **inputs,
            max_new_tokens=sampling.max_tokens,
            do_sample=sampling.temperature > 0,
            **(drawn if sampling.temperature > 0 else {}),
        )
        return self._processor.tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def _parts(content: Any, images: list[Image.Image]) -> list[dict[str, str]]:
    """In the form that chat templates take. The images go into `images`."""
    parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    images += [Image.open(io.BytesIO(from_data_url(url) or b"")).convert("RGB") for url in urls]
    return [{"type": "image"} if part["type"] == "image_url" else part for part in parts]


def _still_image_processor(folder: Path, config_class: Any) -> Any:
    """The model's processor without its video part, which cannot be loaded without torchvision."""
    whole: Any = transformers.PROCESSOR_MAPPING[config_class]
    parts = [name for name in whole.get_attributes() if name != "video_processor"]
    still: Any = type(whole.__name__, (whole,), {"get_attributes": classmethod(lambda _: parts)})
    return still.from_pretrained(folder)
