"""What the problems share whose tasks are made of whole classes."""

from collections.abc import Sequence

import numpy as np

from plasticity_sweep import randomness
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.data.labelled import labelled_set
from plasticity_sweep.errors import SettingError
from plasticity_sweep.problems.images import HeldOutProblem
from plasticity_sweep.settings import setting


class ClassesProblem(HeldOutProblem):
    """Takes a set's classes in an order that the seed chooses, and the first images of each."""

    examples: int = setting(500, "Images of each class", at_least=1)
    pixels: str = "standardised"

    def classes_needed(self, tasks: int) -> int:
        raise NotImplementedError

    def held_out_per_class(self) -> int:
        return self.held_out

    def check_sizes(self, dataset: Dataset) -> None:
        examples = labelled_set(dataset)
        self.check_classes(examples.classes, dataset.origin)
        sizes, test_sizes = (
            np.bincount(split.labels, minlength=examples.classes)
            for split in (examples.train, examples.test)
        )
        unseen = np.maximum(self.held_out_per_class() - test_sizes, 0)
        too_few_to_train = sizes.min() < self.examples
        poorest = (sizes if too_few_to_train else sizes - unseen).argmin()
        if sizes[poorest] < self.examples + unseen[poorest]:
            beside = f" and {unseen[poorest]:,} to hold out" if unseen[poorest] else ""
            raise SettingError(
                "examples" if too_few_to_train else "held_out",
                f"the class '{examples.class_names[poorest]}' of {dataset.origin} has too few "
                f"images: {sizes[poorest]:,}, where each needs {self.examples:,}{beside}. "
                "Add images, or ask for fewer.",
            )

    def check_classes(self, classes: int, origin: str) -> None:
        needed = self.classes_needed(self.tasks)
        if needed > classes:
            most = sum(self.classes_needed(tasks + 1) <= classes for tasks in range(classes))
            remedy = f"Give at most {most}" if most else "Add classes"
            raise SettingError(
                "tasks",
                f"{self.tasks:,} tasks need {needed:,} classes, but {origin} has {classes:,}. "
                f"{remedy}.",
            )


class ShuffledClasses:
    """One seed's classes. A class is known by its place in the seed's order."""

    def __init__(self, problem: ClassesProblem, seed: int, dataset: Dataset) -> None:
        self._problem = problem
        self._dataset = dataset
        self._set = examples = labelled_set(dataset)
        order = randomness.permutation(randomness.stream(seed, "classes"), examples.classes)
        self._train, self._test = (
            [split.rows_by_class[label] for label in order]
            for split in (examples.train, examples.test)
        )

    def trained(self, places: range) -> tuple[np.ndarray, np.ndarray]:
        """These classes' inputs, with their places as labels."""
        count = self._problem.examples
        images = self._set.train.inputs(np.concatenate([self._train[at][:count] for at in places]))
        return self._problem.inputs(images, self._dataset), np.repeat(places, count)

    def held_out(
        self, places: range, counts: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """So many images of each of these classes, with their places as labels."""
        if not any(counts):
            return None
        images = []
        for place, count in zip(places, counts, strict=True):
            spare = self._train[place][self._problem.examples :]
            images.append(self._set.held_out(count, self._test[place], spare)[0])
        inputs = self._problem.inputs(np.concatenate(images), self._dataset)
        return inputs, np.repeat(places, counts)
