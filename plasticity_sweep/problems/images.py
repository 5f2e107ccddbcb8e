"""What the problems on images, or on any other labelled examples, share."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np

from plasticity_sweep import randomness
from plasticity_sweep.contract import Metric
from plasticity_sweep.data.dataset import DataRequest, Dataset
from plasticity_sweep.data.labelled import labelled_set
from plasticity_sweep.engine.tasks import Shapes
from plasticity_sweep.errors import SettingError
from plasticity_sweep.problems.network import NetworkProblem
from plasticity_sweep.settings import setting


class ImageProblem(NetworkProblem):
    """By default, trains on `examples` images of a set, which the seed chooses."""

    data_kind: ClassVar[str] = "labelled"
    #: Of the default data, for plans made without it. With one dimension, any data is flattened.
    image_shape: ClassVar[tuple[int, ...]]
    default_classes: ClassVar[int] = 10

    data: str = setting("mnist", "The set's name, or its path")
    examples: int = setting(10_000, "Images in a task", at_least=1)
    pixels: str = setting(
        "unit",
        "Scaled to [0, 1] or to [−1, 1], or standardised per channel",
        choices=("unit", "signed", "standardised"),
    )

    def data_request(self) -> DataRequest:
        return DataRequest(self.data_kind, self.data)

    def shapes(self, dataset: Dataset | None) -> Shapes:
        classes = labelled_set(dataset).classes if dataset else self.default_classes
        return Shapes(self.input_shape(dataset), classes, self.examples)

    def input_shape(self, dataset: Dataset | None) -> tuple[int, ...]:
        stored = dataset.arrays["images"].shape[1:] if dataset else self.image_shape
        if len(self.image_shape) == 1:
            return (math.prod(stored),)
        return (1, *stored) if len(stored) == 2 and stored != self.image_shape else stored

    def check_data(self, dataset: Dataset) -> None:
        self.check_sizes(dataset)
        if len(names := labelled_set(dataset).class_names) < 2:
            raise SettingError(
                "data",
                f"{dataset.origin} has only the class '{names[0]}', so every answer would be "
                "right. Name a folder that holds two classes or more.",
            )
        if self.changed().get("pixels") == "signed" and dataset.arrays["images"].dtype != np.uint8:
            raise SettingError(
                "pixels",
                f"{dataset.origin} holds floats, whose range is unknown, so `signed` would leave "
                "them as they are. Scale them yourself, or choose `standardised`.",
            )
        super().check_data(dataset)

    def check_sizes(self, dataset: Dataset) -> None:
        """Raise `SettingError` if the set has too few classes or images."""
        held = len(dataset.arrays["images"])
        if self.examples > held:
            raise SettingError(
                "examples",
                f"{self.examples:,} is more than the {held:,} images of {dataset.origin}. "
                f"Give at most {held}, or other `data`.",
            )

    def image_order(self, seed: int, dataset: Dataset) -> np.ndarray:
        """All rows of the set. The seed trains on the first `examples` of them."""
        key = randomness.stream(seed, "subset")
        return randomness.permutation(key, len(dataset.arrays["images"]))

    def trained_examples(self, seed: int, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """The inputs and the labels of the seed's subset."""
        train, rows = labelled_set(dataset).train, self.image_order(seed, dataset)[: self.examples]
        return self.inputs(train.inputs(rows), dataset), train.labels[rows]

    def inputs(self, images: np.ndarray, dataset: Dataset) -> np.ndarray:
        """Stored images as the network sees them. Floats are standardised or left alone."""
        values = images.astype(np.float32)
        if self.pixels == "standardised":
            per_channel = (-1, *[1] * (images.ndim - 2))
            values -= dataset.arrays["mean"].reshape(per_channel)
            values /= dataset.arrays["std"].reshape(per_channel)
        elif images.dtype == np.uint8:
            values /= 255
            if self.pixels == "signed":
                values = 2 * values - 1
        return values.reshape(-1, *self.input_shape(dataset))


class HeldOutProblem(ImageProblem):
    """Its labels mean something, so it can be scored on images that it never trains on."""

    held_out: int = setting(0, "Unseen images scored at each task's end", at_least=0)

    def metrics(self) -> list[Metric]:
        metrics = super().metrics()
        return [*metrics, self.final_metric("test_accuracy")] if self.held_out else metrics


class SubsetProblem(HeldOutProblem):
    """Trains on one subset throughout, and holds out the same images in every task."""

    def check_sizes(self, dataset: Dataset) -> None:
        super().check_sizes(dataset)
        examples = labelled_set(dataset)
        unseen = len(examples.train) - self.examples + len(examples.test)
        if self.held_out > unseen:
            raise SettingError(
                "held_out",
                f"{dataset.origin} has only {unseen:,} images beside the {self.examples:,} "
                f"`examples`. Give at most {unseen}, or fewer `examples`.",
            )

    def held_out_examples(
        self, seed: int, dataset: Dataset
    ) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.held_out:
            return None
        examples = labelled_set(dataset)
        tested = randomness.permutation(randomness.stream(seed, "held_out"), len(examples.test))
        spare = self.image_order(seed, dataset)[self.examples :]
        images, labels = examples.held_out(self.held_out, tested, spare)
        return self.inputs(images, dataset), labels


def last_test_first(metrics: list[Metric]) -> list[Metric]:
    """With the test accuracy after the last task as the headline."""
    (tested,) = (metric for metric in metrics if metric.column == "test_accuracy")
    others = [metric for metric in metrics if metric is not tested]
    return [replace(tested, start=tested.stop - 1), *others]
