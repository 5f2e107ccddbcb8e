"""One view of every set of labelled examples, whichever reader prepared it."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from plasticity_sweep.data.cache import gather
from plasticity_sweep.data.dataset import Dataset

_DIGITS = [f"label {label}" for label in range(10)]


@dataclass(frozen=True, eq=False)
class Split:
    """The training or the test examples, in an order that the set's fingerprint fixes."""

    #: int64, counted from 0.
    labels: np.ndarray
    classes: int
    stored: np.ndarray
    #: Where each example lies in `stored`, if not at its own row.
    index: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """A copy of these examples as they are stored: uint8 or float32."""
        return gather(self.stored, rows if self.index is None else self.index[rows])

    @cached_property
    def rows_by_class(self) -> list[np.ndarray]:
        sizes = np.bincount(self.labels, minlength=self.classes)
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(sizes)[:-1])


class LabelledSet:
    """The classes and the examples of a data set of the kind "labelled", or of any image layout."""

    def __init__(self, dataset: Dataset) -> None:
        self._arrays = dataset.arrays
        #: Of one example; an image's channels, if it has any, come first.
        self.shape: tuple[int, ...] = self._arrays["images"].shape[1:]
        self.class_names = [str(name) for name in self._arrays.get("class_names", _DIGITS)]
        self.classes = len(self.class_names)

    @cached_property
    def train(self) -> Split:
        arrays = self._arrays
        if "rows" not in arrays:
            return Split(arrays["labels"].astype(np.int64), self.classes, arrays["images"])
        labels = np.repeat(np.arange(self.classes), np.diff(arrays["class_starts"]))
        return Split(labels, self.classes, arrays["images"], arrays["rows"])

    @cached_property
    def test(self) -> Split:
        """Empty where the set has no test examples."""
        labels = np.asarray(self._arrays.get("test_labels", ()), dtype=np.int64)
        images = self._arrays.get("test_images", self._arrays["images"][:0])
        return Split(labels, self.classes, images)

    def held_out(
        self, count: int, test_rows: np.ndarray, spare_rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and labels from the test rows as far as they go, then from spare training rows."""
        tested = test_rows[:count]
        spare = spare_rows[: count - len(tested)]
        inputs = np.concatenate([self.test.inputs(tested), self.train.inputs(spare)])
        return inputs, np.concatenate([self.test.labels[tested], self.train.labels[spare]])


_VIEWS: WeakKeyDictionary[Dataset, LabelledSet] = WeakKeyDictionary()


def labelled_set(dataset: Dataset) -> LabelledSet:
    """The view that all seeds share: ImageNet's labels and rows take 20 MB."""
    if dataset not in _VIEWS:
        _VIEWS[dataset] = LabelledSet(dataset)
    return _VIEWS[dataset]
