"""Spectral regularisation.

Lewandowski, Bortkiewicz, Kumar, György, Schuurmans, Ostaszewski and Machado, "Learning Continually
by Spectral Regularization", 2024, with their exponent k = 2.
"""

from typing import ClassVar

from torch import Tensor
from torch.nn.functional import normalize

from plasticity_sweep.algorithms.l2 import Penalised
from plasticity_sweep.engine.pack import Pack
from plasticity_sweep.engine.parts import Part
from plasticity_sweep.registry import register
from plasticity_sweep.settings import setting


class SpectralPenalty(Part):
    """Each step's power iteration goes on from the last step's right singular vectors."""

    def __init__(self, pack: Pack, iterations: int) -> None:
        self.pack = pack
        self.iterations = iterations
        self.strength = pack.per_run("strength")[:, None]
        self.right = {}
        for weight, _ in pack.structure.affine:
            fan_in = pack.parameters[weight].shape[2:].numel()
            start = pack.uniform(pack.keys("spectral", weight), fan_in) - 0.5
            self.right[weight] = normalize(start, dim=1)[..., None]

    def add_gradient(self, gradients: dict[str, Tensor]) -> None:
        for weight, bias in self.pack.structure.affine:
            # As rows: on a CPU, a batch of matrices times columns is several times slower.
            matrix, right = self.pack.parameters[weight].flatten(2), self.right[weight].mT
            for _ in range(self.iterations):
                left = normalize(right @ matrix.mT, dim=2)
                stretched = left @ matrix
                right.copy_(normalize(stretched, dim=2))
            sigma = stretched.norm(dim=2)
            slope = 4 * self.strength * sigma * (sigma**2 - 1)
            gradients[weight] += ((slope[..., None] * left.mT) * right).view_as(gradients[weight])
            if bias:
                values = self.pack.parameters[bias]
                gradients[bias] += 4 * self.strength * values.square().sum(1, keepdim=True) * values


@register
class Spectral(Penalised):
    """Adds λ·Σ((σ₁² − 1)² + ‖b‖⁴) over dense and convolutional layers to the loss.

    σ₁ is the largest singular value of the weights, with a row for each output.
    """

    name: ClassVar[str] = "spectral"

    strength: float = setting(
        1e-3,
        "The penalty's weight λ",
        at_least=0,
        per_run=True,
        grid=(1e-4, 3e-4, 1e-3, 3e-3, 1e-2),
    )
    iterations: int = setting(1, "Power iterations in each step", at_least=1)

    def parts(self, pack: Pack) -> list[Part]:
        return [SpectralPenalty(pack, self.iterations)]
