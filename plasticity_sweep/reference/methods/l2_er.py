"""L2, and now and then a step up the effective rank."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from plasticity_sweep.reference.learner import Learner
from plasticity_sweep.reference.method import total
from plasticity_sweep.reference.methods import l2


class Method(l2.Method):
    def __init__(self, learner: Learner, settings: Mapping[str, Any]) -> None:
        super().__init__(learner, settings)
        self.recent: deque[Tensor] = deque(maxlen=settings["examples"])
        self.period: int | None = settings.get("period")

    def before_task(self, task: int) -> None:
        self.recent.clear()

    def periodic_work(self, step: int, inputs: Tensor, activations: Sequence[Tensor]) -> None:
        self.recent.extend(inputs)
        # The first batch is a whole one.
        self.period = self.period or math.ceil(self.settings["examples"] / len(inputs))
        if step % self.period:
            return
        network, parameters = self.learner.network, list(self.learner.parameters.values())
        with torch.enable_grad():
            _, seen = network.eval()(torch.stack(list(self.recent)))
            rank = total([_effective_rank(layer.flatten(0, 1)) for layer in seen]) / len(seen)
            gradients = torch.autograd.grad(rank, parameters, materialize_grads=True)
        network.train()
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.add_(gradient, alpha=self.settings["rho"])


def _effective_rank(matrix: Tensor) -> Tensor:
    singular = torch.linalg.svdvals(matrix)[: torch.linalg.matrix_rank(matrix.detach())]
    shares = singular / singular.sum()
    return torch.exp(-(shares * shares.log()).sum())
