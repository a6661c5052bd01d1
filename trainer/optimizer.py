"""AdamW with gradient clipping, on this rank's rows of each parameter."""

from pathlib import Path

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from clawtree.core.errors import require
from clawtree.trainer.model.ranks import Ranks, local
from clawtree.trainer.model.tensor_files import Shard, TensorFiles, open_tensors
from clawtree.trainer.settings import LearnerSettings

_MOMENTS = ("exp_avg", "exp_avg_sq")
_STEM = "optimizer"


class Optimizer:
    """AdamW over one network's trained parameters.

    With `learner.offload_optimizer`, the moments live in the host's memory, and visit the device one parameter at a
    time.
    """

    def __init__(self, parameters: dict[str, Tensor], lr: float, settings: LearnerSettings, ranks: Ranks) -> None:
        self._parameters = parameters
        self.lr = lr
        self._settings = settings
        self._ranks = ranks
        self._steps = {name: torch.zeros((), device=weight.device) for name, weight in parameters.items()}
        self.moments = {name: [self._zeros(local(weight)) for _ in _MOMENTS] for name, weight in parameters.items()}

    @torch.no_grad()
    def step(self) -> float:
        """Update the weights, unless the gradient is not finite. Return its norm before clipping."""
        grads = {name: local(weight.grad) for name, weight in self._parameters.items() if weight.grad is not None}
        squares = torch.stack([torch.linalg.vector_norm(grad).double().square() for grad in grads.values()])
        norm = self._ranks.sum(squares.sum()).sqrt()
        if norm.isfinite():
            scale = min(self._settings.max_grad_norm / (float(norm) + 1e-6), 1.0)
            for name, grad in grads.items():
                if grad.numel():
                    self._update(name, grad.mul_(scale))
                else:
                    self._steps[name] += 1
        for weight in self._parameters.values():
            weight.grad = None
        return float(norm)

    def files(self, folder: str = ".") -> TensorFiles:
        """Return the optimiser's state, to be written into a folder of the checkpoint."""
        shards = {}
        for name, weight in self._parameters.items():
            shards[f"{name}/step"] = Shard(self._steps[name])
            for key, moment in zip(_MOMENTS, self.moments[name], strict=True):
                shards[f"{name}/{key}"] = Shard(weight, moment)
        return TensorFiles(f"{folder}/{_STEM}", shards)

    def load(self, folder: Path) -> None:
        with open_tensors(folder, _STEM) as stored:
            for name, weight in self._parameters.items():
                require(f"{name}/step" in stored, f"{folder} has no optimiser state for {name}; restore its files")
                self._steps[name].copy_(stored[f"{name}/step"][...])
                for key, moment in zip(_MOMENTS, self.moments[name], strict=True):
                    self._ranks.fill(moment, stored[f"{name}/{key}"], len(weight))

    def _zeros(self, shard: Tensor) -> Tensor:
        if self._settings.offload_optimizer:
            return torch.zeros(shard.shape, pin_memory=shard.is_cuda)
        return torch.zeros_like(shard)

    def _update(self, name: str, grad: Tensor) -> None:
        settings = self._settings
        offloaded = settings.offload_optimizer
        moments = [moment.to(grad.device, non_blocking=True, copy=offloaded) for moment in self.moments[name]]
        adamw(
            params=[local(self._parameters[name])],
            grads=[grad.contiguous()],
            exp_avgs=moments[:1],
            exp_avg_sqs=moments[1:],
            max_exp_avg_sqs=[],
            state_steps=[self._steps[name]],
            fused=True,
            amsgrad=False,
            beta1=settings.beta1,
            beta2=settings.beta2,
            lr=self.lr,
            weight_decay=settings.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        if offloaded:
            for on_host, moment in zip(self.moments[name], moments, strict=True):
                on_host.copy_(moment)
