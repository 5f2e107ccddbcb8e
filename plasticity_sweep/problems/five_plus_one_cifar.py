"""5+1 CIFAR (Kumar, Marklund and Van Roy, 2023)."""

from dataclasses import replace
from typing import Any, ClassVar

from plasticity_sweep.contract import Direction, Metric, tenth
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.engine.tasks import Shapes, Task, TaskSize, TaskStream
from plasticity_sweep.errors import SettingError
from plasticity_sweep.problems.classes import ClassesProblem, ShuffledClasses
from plasticity_sweep.registry import register
from plasticity_sweep.settings import setting

HARD_CLASSES = 5


@register
class FivePlusOneCifar(ClassesProblem):
    """Hard tasks of five new classes alternate with easy tasks of one. Only hard tasks count."""

    name: ClassVar[str] = "five_plus_one_cifar"
    image_shape: ClassVar[tuple[int, ...]] = (3, 32, 32)
    default_classes: ClassVar[int] = 100

    tasks: int = 30
    batch_size: int = 32
    data: str = "cifar100"
    model: str = "cnn"
    init: str | None = "torch"
    held_out: int = setting(0, "Unseen images of each class, scored at a task's end", at_least=0)
    steps: int = setting(780, "Steps in a task, whether hard or easy", at_least=1)

    def validate(self) -> None:
        super().validate()
        if self.epochs != 1:
            raise SettingError(
                "epochs", "this problem's tasks last a number of `steps`. Give that."
            )

    def classes_needed(self, tasks: int) -> int:
        return tasks // 2 * (HARD_CLASSES + 1) + tasks % 2 * HARD_CLASSES

    def shapes(self, dataset: Dataset | None) -> Shapes:
        return replace(super().shapes(dataset), examples=HARD_CLASSES * self.examples)

    def size_of_task(self, index: int, dataset: Dataset | None) -> TaskSize:
        return TaskSize(len(self._classes_of(index)) * self.examples, steps=self.steps)

    def final_metric(self, column: str, better: Direction | None = None, **options: Any) -> Metric:
        """Over the last 10% of the hard tasks."""
        hard = range(0, self.tasks, 2)
        start = hard[-tenth(len(hard))]
        return replace(super().final_metric(column, better, **options), start=start, every=2)

    def metrics(self) -> list[Metric]:
        return [*super().metrics(), Metric("mean_accuracy", "accuracy", 0, self.tasks, every=2)]

    def stream(self, seed: int, dataset: Dataset | None) -> TaskStream:
        assert dataset is not None
        classes = ShuffledClasses(self, seed, dataset)

        def task(index: int) -> Task:
            new = self._classes_of(index)
            held_out = classes.held_out(new, [self.held_out] * len(new))
            return Task(*classes.trained(new), held_out=held_out)

        return task

    def _classes_of(self, index: int) -> range:
        return range(self.classes_needed(index), self.classes_needed(index + 1))
