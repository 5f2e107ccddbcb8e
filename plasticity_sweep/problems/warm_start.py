"""Warm starting (Ash and Adams, 2020), in stages and with noisy labels as in Lee et al. (2024)."""

from collections.abc import Mapping
from typing import ClassVar

from plasticity_sweep import randomness
from plasticity_sweep.contract import Metric
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.engine.tasks import Task, TaskSize, TaskStream
from plasticity_sweep.errors import SettingError
from plasticity_sweep.problems.images import SubsetProblem, last_test_first
from plasticity_sweep.registry import register
from plasticity_sweep.settings import setting


@register
class WarmStart(SubsetProblem):
    """Each task trains on a larger share of one set. What counts is the last test accuracy."""

    name: ClassVar[str] = "warm_start"
    learning_rates: ClassVar[Mapping[str, float]] = {"adam": 0.001, "sgd": 0.1}
    image_shape: ClassVar[tuple[int, ...]] = (3, 32, 32)

    tasks: int = 10
    epochs: int = 100
    batch_size: int = 256
    data: str = "cifar10"
    model: str = "resnet18"
    pixels: str = "standardised"
    clip_norm: float | None = 0.5
    warmup: float = 0.1
    examples: int = setting(50_000, "Images in the last stage", at_least=1)
    held_out: int = setting(10_000, "Unseen images scored at each task's end", at_least=1)
    stages: int = setting(10, "Tasks in which the share rises evenly to the whole", at_least=2)
    first_share: float = setting(0.1, "The first task's share of them", above=0, at_most=1)
    label_noise: float = setting(
        0.5, "The first task's share of wrong labels; it falls evenly to 0", at_least=0, at_most=1
    )

    def validate(self) -> None:
        super().validate()
        if self.tasks > self.stages:
            raise SettingError(
                "tasks", f"{self.tasks} is more than the {self.stages} `stages`. Give both alike."
            )

    def size_of_task(self, index: int, dataset: Dataset | None) -> TaskSize:
        share = self.first_share + (1 - self.first_share) * self._progress(index)
        return TaskSize(max(1, round(share * self.examples)))

    def metrics(self) -> list[Metric]:
        return last_test_first(super().metrics())

    def stream(self, seed: int, dataset: Dataset | None) -> TaskStream:
        assert dataset is not None
        classes = self.shapes(dataset).outputs
        inputs, labels = self.trained_examples(seed, dataset)
        held_out = self.held_out_examples(seed, dataset)
        # An example keeps its wrong label until the noise falls below its own draw.
        draws = randomness.uniform(randomness.stream(seed, "noisy"), self.examples)
        key = randomness.stream(seed, "wrong_labels")
        shifts = 1 + randomness.integers(key, self.examples, classes - 1)

        def task(index: int) -> Task:
            count = self.size_of_task(index, dataset).examples
            wrong = draws < self.label_noise * (1 - self._progress(index))
            targets = (labels + wrong * shifts) % classes
            return Task(inputs[:count], targets[:count], held_out=held_out)

        return task

    def _progress(self, index: int) -> float:
        return index / (self.stages - 1)
