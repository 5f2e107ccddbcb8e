"""L2-ER: weight decay, with ascent on the effective rank (Prakash et al., ICML 2026)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from plasticity_sweep.algorithms.l2 import Decay
from plasticity_sweep.engine.algorithm import NetworkAlgorithm
from plasticity_sweep.engine.pack import Pack, Structure, along
from plasticity_sweep.engine.parts import Activity, Part
from plasticity_sweep.errors import InputError
from plasticity_sweep.registry import register
from plasticity_sweep.settings import setting


class RankAscent(Part):
    def __init__(self, pack: Pack, examples: int, period: int | None) -> None:
        self.pack = pack
        self.recent_examples = examples
        self.intervals = (period or -(-examples // pack.batch_size),)
        self.rho = pack.per_run("rho")

    def on_schedule(self, step: int) -> None:
        inputs = self.pack.recent_inputs(self.recent_examples)
        for name, gradient in self.pack.gradients_of(_mean_rank, inputs).items():
            self.pack.parameters[name].addcmul_(gradient, along(self.rho, gradient))


def _mean_rank(_: Mapping[str, Tensor], activities: Sequence[Activity]) -> Tensor:
    return torch.stack([_rank(seen.values.flatten(1, -2)) for seen in activities]).mean(0)


def _rank(matrices: Tensor) -> Tensor:
    """Leaves out the singular values that are 0 but for rounding: the slope there is infinite."""
    singular = torch.linalg.svdvals(matrices.nan_to_num(0, 0, 0))
    kept = singular > singular[:, :1] * min(matrices.shape[1:]) * torch.finfo(singular.dtype).eps
    singular = torch.where(kept, singular, 0)
    total = torch.where(kept.any(1), singular.sum(1), 1)
    return torch.special.entr(torch.where(kept, singular / total[:, None], 1)).sum(1).exp()


@register
class L2Er(NetworkAlgorithm):
    """`l2`, and periodically θ ← θ + ρ·∇(the hidden layers' mean effective rank).

    The rank is that of the latest examples' activations. Its step goes past the optimizer.
    """

    name: ClassVar[str] = "l2_er"

    rho: float = setting(
        1e-3, "The size ρ of the ascent", at_least=0, per_run=True, grid=(1e-4, 1e-3, 1e-2)
    )
    strength: float = setting(
        5e-5, "As in `l2`: half the authors' λ", at_least=0, per_run=True, grid=(5e-6, 5e-5, 5e-4)
    )
    examples: int = setting(100, "How many examples the rank is of", at_least=2, at_most=100_000)
    period: int | None = setting(None, "Steps between ascents; as `examples` take", at_least=1)

    def check_structure(self, structure: Structure) -> None:
        if not structure.layers:
            raise InputError("l2_er needs hidden units, but the model declares none. Declare them.")

    def intervals(self, steps_per_task: int) -> dict[str, float]:
        return {"period": self.period / steps_per_task} if self.period else {}

    def parts(self, pack: Pack) -> list[Part]:
        decay = Decay(pack, pack.parameters)
        return [decay, RankAscent(pack, self.examples, self.period)]
