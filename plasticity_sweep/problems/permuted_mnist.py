"""Permuted MNIST, as in Kumar, Marklund and Van Roy (2023)."""

from typing import ClassVar

from plasticity_sweep import randomness
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.engine.tasks import Task, TaskStream
from plasticity_sweep.problems.images import SubsetProblem
from plasticity_sweep.registry import register


@register
class PermutedMnist(SubsetProblem):
    """The same digits in every task, each time with their pixels in a new order."""

    name: ClassVar[str] = "permuted_mnist"
    data_kind: ClassVar[str] = "mnist | labelled"
    image_shape: ClassVar[tuple[int, ...]] = (784,)

    tasks: int = 2400

    def stream(self, seed: int, dataset: Dataset | None) -> TaskStream:
        assert dataset is not None
        inputs, labels = self.trained_examples(seed, dataset)
        held_out = self.held_out_examples(seed, dataset)

        def task(index: int) -> Task:
            key = randomness.stream(seed, "pixels", index)
            return Task(inputs, labels, randomness.permutation(key, inputs.shape[1]), held_out)

        return task
