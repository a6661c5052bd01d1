"""Mixture of experts: grouped kernels, and recording and replaying what the routers chose."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from clawtree.trainer import transformers_internals
from clawtree.trainer.forest.routing import Routing
from clawtree.trainer.torch_internals import with_cast_parameters

_GROUPED = "clawtree_grouped"


def _grouped_experts(module: Any, hidden: Tensor, chosen: Tensor, weights: Tensor) -> Tensor:
    """Run the experts in autocast's dtype. Autocast itself skips the grouped kernel, which in float32 is a loop."""
    if torch.is_autocast_enabled(hidden.device.type):
        module = with_cast_parameters(module, torch.get_autocast_dtype(hidden.device.type))
    return transformers_internals.grouped_experts_forward(module, hidden, chosen, weights)


transformers_internals.register_experts_implementation(_GROUPED, _grouped_experts)


def use_grouped_kernels(model: Any) -> None:
    transformers_internals.set_experts_implementation(model, _GROUPED)


class Routers:
    """A model's routers, of the kinds whose choices can be replayed. A token's choices travel as one row of bytes."""

    def __init__(self, model: nn.Module) -> None:
        named = {
            name: module for name, module in model.named_modules() if transformers_internals.is_softmax_router(module)
        }
        routers: list[Any] = list(named.values())
        self._layers = [int(next(filter(str.isdecimal, name.split(".")))) for name in named]
        self._top_k = routers[0].top_k if routers else 0
        self._dtype = np.dtype("u1" if all(router.num_experts <= 256 for router in routers) else "<u2")
        self.row_bytes = sum(router.top_k for router in routers) * self._dtype.itemsize
        self._chosen = [torch.empty(0)] * len(routers)
        self._replayed: Tensor | None = None
        for layer, router in enumerate(routers):
            router.register_forward_hook(partial(self._route, layer))

    def last_choices(self) -> np.ndarray:
        """Return the experts that the last forward call chose, shaped [tokens, row_bytes]."""
        return torch.cat(self._chosen, dim=1).cpu().numpy().astype(self._dtype).view(np.uint8)

    def replay(self, routing: Routing | None, device: str) -> None:
        """Send tokens to these experts until the next call.

        The mixing weights are still the router's own, so the router learns.
        """
        self._replayed = None
        if routing and self.row_bytes:
            experts = np.where(routing.known[:, None], routing.choices.view(self._dtype).astype(np.int32), -1)
            self._replayed = torch.from_numpy(experts).to(device).unflatten(1, (-1, self._top_k))
            if self._replayed.shape[1] > len(self._layers):  # vLLM has entries for the dense layers too.
                self._replayed = self._replayed[:, self._layers]

    def _route(self, layer: int, router: Any, _: Any, output: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, ...]:
        """Record a router's choices, after putting any replayed ones in their place. This is its forward hook."""
        logits, weights, chosen = output
        if self._replayed is not None:
            chosen = torch.where(self._replayed[:, layer] < 0, chosen, self._replayed[:, layer])
            shares = logits.softmax(-1, dtype=torch.float32).gather(1, chosen)
            if getattr(router, "norm_topk_prob", True):
                shares = shares / shares.sum(-1, keepdim=True)
            weights = shares.to(weights.dtype)
        self._chosen[layer] = chosen
        return logits, weights, chosen
