"""Permuted Shakespeare (Farias and Jozefiak, 2025)."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from plasticity_sweep import randomness
from plasticity_sweep.contract import Metric
from plasticity_sweep.data.dataset import DataRequest, Dataset
from plasticity_sweep.data.tokenizer import GPT2
from plasticity_sweep.engine.tasks import Shapes, Task, TaskStream
from plasticity_sweep.errors import SettingError
from plasticity_sweep.problems.network import NetworkProblem
from plasticity_sweep.registry import register
from plasticity_sweep.settings import setting

#: Tiny Shakespeare's distinct GPT-2 tokens, for planning before any data is read.
DEFAULT_VOCABULARY = 11_386


@register
class PermutedShakespeare(NetworkProblem):
    """Next-token prediction on a text whose distinct words trade places anew in every task."""

    name: ClassVar[str] = "permuted_shakespeare"
    learning_rates: ClassVar[Mapping[str, float]] = {"adam": 0.001}

    tasks: int = 500
    epochs: int = 100
    batch_size: int = 8
    model: str = "decoder"
    data: str = setting("tiny_shakespeare", "The text's name, or its path")
    tokenizer: str = setting(GPT2, "A name on Hugging Face, or the path of a tokenizer.json")
    examples: int = setting(256, "Rows of tokens in a task", at_least=1)
    context: int = setting(128, "Tokens that the model reads in a row", at_least=1)

    def data_request(self) -> DataRequest:
        return DataRequest("text", self.data, self.tokenizer)

    def shapes(self, dataset: Dataset | None) -> Shapes:
        vocabulary = len(dataset.arrays["vocabulary"]) if dataset else DEFAULT_VOCABULARY
        return Shapes((self.context,), vocabulary, self.examples, tokens=True)

    def check_data(self, dataset: Dataset) -> None:
        held = np.diff(dataset.arrays["token_starts"])[dataset.arrays["words"]].sum()
        needed = min(self.batch_size, self.examples) * (self.context + 1)
        if held < needed:
            raise SettingError(
                "data",
                f"{dataset.origin} is too short: it has {held:,} tokens, and one batch needs "
                f"{needed:,}. Name a longer text, or lower `batch_size` or `context`.",
            )
        super().check_data(dataset)

    def metrics(self) -> list[Metric]:
        spans = {
            "all": (0, self.tasks),
            "first_50": (0, min(50, self.tasks)),
            "last_50": (max(0, self.tasks - 50), self.tasks),
        }
        losses = [Metric(f"last_epoch_loss_{key}", "last_epoch_loss", *spans[key]) for key in spans]
        return [*losses, *super().metrics()]

    def stream(self, seed: int, dataset: Dataset | None) -> TaskStream:
        assert dataset is not None
        shape = (self.examples, self.context + 1)
        # Every word has at least one token, so no task reaches beyond these.
        opening = dataset.arrays["words"][: shape[0] * shape[1]]
        distinct_words = len(dataset.arrays["token_starts"]) - 1

        def task(index: int) -> Task:
            swap = randomness.permutation(randomness.stream(seed, "words", index), distinct_words)
            # Resizing cuts a long text off, and wraps a short one round.
            rows = np.resize(_spell(swap[opening], dataset), shape).astype(np.int64)
            return Task(rows[:, :-1].copy(), rows[:, 1:].copy())

        return task


def _spell(words: np.ndarray, dataset: Dataset) -> np.ndarray:
    """The words' tokens, one word after another."""
    starts = dataset.arrays["token_starts"]
    lengths = starts[words + 1] - starts[words]
    within_word = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return dataset.arrays["tokens"][np.repeat(starts[words], lengths) + within_word]
