"""Random Label MNIST and CIFAR: Lyle et al. (2023), as in Kumar, Marklund and Van Roy (2023)."""

from collections.abc import Mapping
from typing import ClassVar

from plasticity_sweep import randomness
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.engine.tasks import Task, TaskStream
from plasticity_sweep.problems.images import ImageProblem
from plasticity_sweep.registry import register


class RandomLabels(ImageProblem):
    epochs: int = 400

    def stream(self, seed: int, dataset: Dataset | None) -> TaskStream:
        assert dataset is not None
        inputs, _ = self.trained_examples(seed, dataset)
        classes = self.shapes(dataset).outputs

        def task(index: int) -> Task:
            key = randomness.stream(seed, "labels", index)
            return Task(inputs, randomness.integers(key, self.examples, classes))

        return task


@register
class RandomLabelMnist(RandomLabels):
    """The same digits in every task, each time with new random labels to memorise."""

    name: ClassVar[str] = "random_label_mnist"
    learning_rates: ClassVar[Mapping[str, float]] = {"sgd": 0.1, "adam": 0.001}
    data_kind: ClassVar[str] = "mnist | labelled"
    image_shape: ClassVar[tuple[int, ...]] = (784,)

    tasks: int = 100
    examples: int = 1200


@register
class RandomLabelCifar(RandomLabels):
    """The same photographs in every task, each time with new random labels to memorise."""

    name: ClassVar[str] = "random_label_cifar"
    data_kind: ClassVar[str] = "cifar10 | labelled"
    image_shape: ClassVar[tuple[int, ...]] = (3, 32, 32)

    tasks: int = 50
    examples: int = 128
    data: str = "cifar10"
    model: str = "cnn"
    pixels: str = "standardised"
