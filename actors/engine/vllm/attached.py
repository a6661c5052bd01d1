"""A vLLM server that someone else runs. It is checked before any use, and never stopped."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from pathlib import Path

from clawtree.actors.engine.protocol import Address, EngineRole
from clawtree.actors.engine.vllm import launch, wire
from clawtree.actors.engine.vllm.client import HEALTH_TIMEOUT_S, START_TIMEOUT_S, VllmClient
from clawtree.actors.model_files.local import Compute
from clawtree.core.errors import Fault, InputError, require
from clawtree.core.records.tokens import ints
from clawtree.core.sampling import MAX_TOP_LOGPROBS, SampleRequest

KEY_VARIABLE = "VLLM_API_KEY"
UNTOUCHED = "default"
"""The weight version of a server that has had no weight sync."""

log = logging.getLogger(__name__)


class AttachedServer(VllmClient):
    """A client of a server of `engine.urls`.

    Without NCCL, weights reach the server as files in `staging`, so it must run on this node or share its temporary
    folder. A server that is stuck inside NCCL must be restarted by hand.
    """

    def __init__(
        self, address: Address, model: Path, compute: Compute, role: EngineRole, staging: Path, again: bool
    ) -> None:
        """Make the client. A server that is attached `again` has been lost, and is waited for."""
        super().__init__(address.url, address.key)
        self._url = address.url
        self._model = model
        self._compute = compute
        self._role = role
        self._staging = staging
        self._deadline = time.monotonic() + (START_TIMEOUT_S if again else 0)

    def failure_reason(self) -> str:
        return f"see the log of the server at {self._url}"

    async def wait_until_up(self) -> None:
        while not await self.healthy():
            require(time.monotonic() < self._deadline, f"no vLLM answers at {self._url}; {self._advice()}")
            await asyncio.sleep(2)
        try:
            async with asyncio.timeout(HEALTH_TIMEOUT_S):
                problem = await self._problem()
        except (Fault, TimeoutError) as error:
            problem = f"fails a call ({getattr(error, 'detail', 'no answer')})"
        if problem:
            raise InputError(f"the vLLM at {self._url} {problem}; {self._advice()}")
        log.debug("Attached to the vLLM at %s, which serves %s", self._url, self.model_name)

    async def _problem(self) -> str | None:
        """Return why the server cannot serve this run, as the rest of a sentence about it, or `None`."""
        role = self._role
        info = await self.get("/server_info", config_format="json")
        config = info["vllm_config"]
        model = config["model_config"]
        adapters = config["lora_config"] or {}
        served = await self.get("/v1/models")
        self.model_name = next(each["id"] for each in served["data"] if not each["parent"])
        if _identity(model["model"]) != _identity(str(self._model)):
            return f"serves {model['model']}, which is another model"
        if model["max_model_len"] < role.context:
            return f"takes {model['max_model_len']} tokens, fewer than context={role.context}"
        if (model["logprobs_mode"], model["generation_config"]) != ("processed_logprobs", "vllm"):
            return "would not report the distribution that it samples from"
        if model["skip_tokenizer_init"] or config["structured_outputs_config"]["backend"] != "guidance":
            return "is not set up for llguidance, which JSON schemas and tool_choice need"
        if 0 <= model["max_logprobs"] <= MAX_TOP_LOGPROBS:
            return f"lists at most {model['max_logprobs']} log-probabilities for a token"
        if role.trained and not model["dtype"].endswith(self._compute.dtype):
            return f"computes in {model['dtype']}, and the learner in {self._compute.dtype}"
        if (role.adapter_rank or 0) > adapters.get("max_lora_rank", 0):
            return f"takes no adapters of rank {role.adapter_rank}"
        if role.nccl and (config["weight_transfer_config"] or {}).get("backend") != "nccl":
            return "is not set up for weight sync over NCCL, which engine.transfer=ray avoids"
        experts = (config.get("aux_output_config") or model).get("enable_return_routed_experts")
        if launch.reports_experts(self._model, self._compute, role) and not experts:
            return "does not report its routed experts, which learner.replay_experts needs"
        if role.trained:
            if not config["parallel_config"]["worker_extension_cls"]:
                return "lacks the extension that verifies weight syncs"
            seen = await self.on_workers("clawtree_sees", str(self._staging))
            if not role.nccl and not all(worker["sees"] for worker in seen):
                return (
                    f"does not see {self._staging}, where its weights are staged; it must be on a node of ray.address"
                )
        if role.trained and not role.adapter_rank:
            # A weight sync that was cut short leaves it paused and half loaded, and must end before the next starts.
            if config["weight_transfer_config"]:
                with suppress(Fault):
                    await self.post("/finish_weight_update", {})
            return None
        weight_info = await self.get("/weight_info")
        version = weight_info["weight_version"]
        if version != UNTOUCHED:
            return f"holds trained weights (version {version}) in place of the model's own"
        await self.post(wire.ROUTE, wire.request_body(SampleRequest(ints([0]), 1, 1.0), self.model_name))
        return None

    def _advice(self) -> str:
        return f"start it as: {launch.attachable_command(self._model, self._compute, self._role)}"


def _identity(model: str) -> str:
    """Return a hub model's name, also from its folder in the hub's cache. Any other folder is known by its path."""
    cached = [part for part in Path(model).parts if part.startswith("models--")]
    if cached:
        return cached[0].removeprefix("models--").replace("--", "/")
    return os.path.realpath(model) if os.path.isabs(model) else model
