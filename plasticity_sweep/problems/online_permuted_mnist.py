"""Input-permuted MNIST, as in Elsayed and Mahmood (2024)."""

from collections.abc import Mapping
from typing import ClassVar

from plasticity_sweep import randomness
from plasticity_sweep.contract import Metric
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.data.labelled import labelled_set
from plasticity_sweep.engine.tasks import Task, TaskStream
from plasticity_sweep.problems.images import ImageProblem
from plasticity_sweep.registry import register
from plasticity_sweep.settings import Value


@register
class OnlinePermutedMnist(ImageProblem):
    """One digit at a time. Each task is a fresh sample of them, with the pixels in a new order."""

    name: ClassVar[str] = "online_permuted_mnist"
    image_shape: ClassVar[tuple[int, ...]] = (784,)
    model_defaults: ClassVar[Mapping[str, Value]] = {"widths": "300x150"}

    tasks: int = 200
    examples: int = 5000
    batch_size: int = 1
    pixels: str = "signed"
    init: str | None = "torch"

    def metrics(self) -> list[Metric]:
        return [*super().metrics(), Metric("mean_accuracy", "accuracy", 0, self.tasks)]

    def stream(self, seed: int, dataset: Dataset | None) -> TaskStream:
        assert dataset is not None
        train = labelled_set(dataset).train

        def task(index: int) -> Task:
            rows = randomness.permutation(randomness.stream(seed, "subset", index), len(train))
            rows = rows[: self.examples]
            inputs = self.inputs(train.inputs(rows), dataset)
            order = randomness.permutation(
                randomness.stream(seed, "pixels", index), inputs.shape[1]
            )
            return Task(inputs, train.labels[rows], order)

        return task
