"""The side of a network problem that gives its tasks, and cuts each into batches."""

import dataclasses
from collections import Counter

from plasticity_sweep.contract import Problem
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.engine.batching import Batching
from plasticity_sweep.engine.tasks import Shapes, TaskSize, TaskStream
from plasticity_sweep.errors import ReturnedError
from plasticity_sweep.settings import setting


class BatchedTasks(Problem):
    epochs: int = setting(1, "Passes over each task", at_least=1)
    batch_size: int = setting(16, "Examples in a batch", at_least=1)

    def shapes(self, dataset: Dataset | None) -> Shapes:
        """The sizes on `dataset`. Planning passes None, and needs those of the default data."""
        raise NotImplementedError

    def stream(self, seed: int, dataset: Dataset | None) -> TaskStream:
        """One seed's tasks. `dataset` is None only if the problem requests no data."""
        raise NotImplementedError

    def size_of_task(self, index: int, dataset: Dataset | None) -> TaskSize:
        """Override it where tasks differ in size or length. Planning passes None for the data."""
        return TaskSize(self.shapes(dataset).examples)

    def _full_size(self, dataset: Dataset | None) -> Batching:
        """The first task's length, with as many examples as any task has."""
        first = self.size_of_task(0, dataset)
        return self._batching(dataclasses.replace(first, examples=self.shapes(dataset).examples))

    def _batchings(self, dataset: Dataset | None) -> Counter[Batching]:
        if not self._sizes_its_tasks():
            return Counter({self._batching_of(0, dataset): self.tasks})
        return Counter(self._batching_of(index, dataset) for index in range(self.tasks))

    def _sizes_its_tasks(self) -> bool:
        return type(self).size_of_task is not BatchedTasks.size_of_task

    def _batching_of(self, index: int, dataset: Dataset | None) -> Batching:
        size = self.size_of_task(index, dataset)
        if any(count is not None and count < 1 for count in dataclasses.astuple(size)):
            raise ReturnedError(f"Task {index} would be empty: {size}.", self.size_of_task)
        return self._batching(size)

    def _batching(self, size: TaskSize) -> Batching:
        steps = (size.epochs or self.epochs) * -(-size.examples // self.batch_size)
        return Batching(int(size.examples), self.batch_size, int(size.steps or steps))
