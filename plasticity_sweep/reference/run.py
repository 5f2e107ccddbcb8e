"""The plain training loop."""

import math
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from plasticity_sweep.contract import Run
from plasticity_sweep.data.dataset import Dataset
from plasticity_sweep.errors import InputError
from plasticity_sweep.problems.network import NetworkProblem
from plasticity_sweep.reference.building import build_network, initial_laws
from plasticity_sweep.reference.diagnostics import diagnostics
from plasticity_sweep.reference.draws import SharedDraws, TorchDraws
from plasticity_sweep.reference.learner import Learner
from plasticity_sweep.reference.method import methods_of
from plasticity_sweep.reference.optimizers import PlainOptimizer
from plasticity_sweep.reference.units import fired
from plasticity_sweep.registry import find_optimizer

_PROBE_EXAMPLES = 128


class PlainRun:
    """One run of a built-in model, optimizer and algorithm on any network problem.

    With `shared_draws` it draws what the engine draws for the same seed, and so should end with
    the same weights. Without, it uses torch's generator, which is quicker.
    """

    def __init__(
        self,
        problem: NetworkProblem,
        run: Run,
        optimizer: str,
        dataset: Dataset | None = None,
        *,
        device: str = "cpu",
        shared_draws: bool = True,
    ) -> None:
        self.problem = problem
        self.dataset = dataset
        self.shapes = problem.shapes(dataset)
        self.tasks = problem.stream(run.seed, dataset)
        self.device = torch.device(device)
        self.dtype = torch.float64 if problem.precision == "float64" else torch.float32

        methods = methods_of(run.algorithm)
        sizes, classes = problem.architecture.values(), [method for method, _ in methods]
        network = build_network(problem.model, sizes, self.shapes, classes, problem.activation)
        self.network = network.to(self.device, self.dtype)
        settings, self.lr = _optimizer_settings(problem, run, optimizer)
        self.learner = Learner(
            problem.model,
            self.network,
            initial_laws(self.network, problem.init),
            partial(PlainOptimizer, self.network, optimizer, settings, self.lr),
            SharedDraws(run.seed) if shared_draws else TorchDraws(run.seed, self.device),
            self._steps(0, self.shapes.examples),
        )
        self.methods = [method(self.learner, settings) for method, settings in methods]
        for name, layer in self.network.named_modules():
            if shared_draws and isinstance(layer, nn.Dropout):
                layer.register_forward_hook(partial(self._drop_as_the_engine_does, name))

        self.task = 0
        self.step = 0
        self.examples_seen = 0
        #: For each layer, the value of `examples_seen` when each unit last fired.
        self.last_fired: dict[int, Tensor] = {}
        self.output_mask: Tensor | None = None

    def train_task(self) -> dict[str, float]:
        """Train on the next task and return its row of the curves."""
        task, learner = self.tasks(self.task), self.learner
        inputs, targets = self._tensors(task.inputs, task.targets, task.feature_order)
        if task.output_mask is not None:
            self.output_mask = torch.tensor(task.output_mask, device=self.device)
        earlier_resets = learner.resets.total()
        with torch.no_grad():
            for method in self.methods:
                method.before_task(self.task)

        self.network.train()
        epochs, scores = self._epochs(len(inputs)), []
        batches = [batch for epoch in epochs for batch in epoch]
        for number, batch in enumerate(batches):
            learner.lr = self.lr * self._lr_factor(number, len(batches))
            learner.optimizer.set_lr(learner.lr)
            scores.append(self._train_step(inputs[batch], targets[batch]))
        self.task += 1

        row = {"resets": float(learner.resets.total() - earlier_resets)}
        row["loss"], row["accuracy"] = _means(scores)
        row["last_epoch_loss"], row["last_epoch_accuracy"] = _means(scores[-len(epochs[-1]) :])
        self.network.eval()
        probe = torch.cat(batches)[-min(_PROBE_EXAMPLES, len(inputs)) :]
        with torch.no_grad():
            row |= self._diagnostics(inputs[probe], targets[probe])
            if task.held_out is not None:
                inputs, targets = self._tensors(*task.held_out, task.feature_order)
                score = self._score(self.network(inputs)[0], targets)
                row["test_loss"], row["test_accuracy"] = map(float, score)
        return row

    def _epochs(self, examples: int) -> list[list[Tensor]]:
        """The rows of each batch of each of this task's epochs."""
        per_epoch = math.ceil(examples / self.problem.batch_size)
        steps = self._steps(self.task, examples)
        epochs = []
        for epoch in range(math.ceil(steps / per_epoch)):
            order = self.learner.draws.order(("shuffle", self.task, epoch), examples)
            epochs.append(list(order.split(self.problem.batch_size))[: steps - epoch * per_epoch])
        return epochs

    def _steps(self, task: int, examples: int) -> int:
        size = self.problem.size_of_task(task, self.dataset)
        per_epoch = math.ceil(examples / self.problem.batch_size)
        return size.steps or per_epoch * (size.epochs or self.problem.epochs)

    def _lr_factor(self, step: int, steps: int) -> float:
        warmup = round(self.problem.warmup * steps)
        if step < warmup:
            return (step + 1) / warmup
        if self.problem.schedule == "cosine":
            return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return 1.0

    def _train_step(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        self.step += 1
        self.examples_seen += len(inputs)
        output, activations = self.network(inputs)
        loss, accuracy = self._score(output, targets)
        penalties = [method.penalty(activations) for method in self.methods]
        for parameter in self.learner.parameters.values():
            parameter.grad = None
        sum((term for term in penalties if term is not None), loss).backward()
        if self.problem.clip_norm:
            nn.utils.clip_grad_norm_(self.network.parameters(), self.problem.clip_norm)

        with torch.no_grad():
            if own := [method for method in self.methods if method.replaces_update]:
                own[0].update(self.step)
            else:
                self.learner.optimizer.step()
            activations = [activation.detach() for activation in activations]
            for method in self.methods:
                method.after_step(self.step, inputs, activations)
            for method in self.methods:
                method.periodic_work(self.step, inputs, activations)
            for layer, activation in enumerate(activations):
                if layer not in self.last_fired:
                    self.last_fired[layer] = torch.zeros_like(fired(activation), dtype=torch.int64)
                self.last_fired[layer].masked_fill_(fired(activation), self.examples_seen)
        return loss.detach(), accuracy

    def _score(self, output: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self.shapes.objective == "regression":
            return functional.mse_loss(output, targets), output.new_tensor(math.nan)
        if self.shapes.tokens:
            output, targets = output.flatten(0, 1), targets.flatten()
        if self.output_mask is not None:
            output, targets = output[:, self.output_mask], self.output_mask.cumsum(0)[targets] - 1
        accuracy = (output.argmax(1) == targets).mean(dtype=self.dtype)
        return functional.cross_entropy(output, targets), accuracy

    def _diagnostics(self, inputs: Tensor, targets: Tensor) -> dict[str, float]:
        level = self.problem.diagnostics
        with torch.set_grad_enabled(level != "basic"):
            output, activations = self.network(inputs)
            if level != "basic":
                self.network.zero_grad()
                self._score(output, targets)[0].backward()
        silences = [self.examples_seen - last for last in self.last_fired.values()]
        return diagnostics(self.learner, activations, silences, level)

    def _drop_as_the_engine_does(
        self, name: str, layer: nn.Dropout, given: tuple[Tensor], output: Tensor
    ) -> Tensor:
        if not layer.training:
            return output
        kept = self.learner.draws.uniform(("dropout", name, self.step), output) >= layer.p
        return given[0] * kept / (1 - layer.p)

    def _tensors(
        self, inputs: np.ndarray, targets: np.ndarray, feature_order: np.ndarray | None
    ) -> tuple[Tensor, Tensor]:
        if feature_order is not None:
            inputs = inputs.reshape(len(inputs), -1).take(feature_order, 1).reshape(inputs.shape)
        return self._tensor(inputs), self._tensor(targets)

    def _tensor(self, array: np.ndarray) -> Tensor:
        dtype = self.dtype if array.dtype.kind == "f" else torch.int64
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device, dtype)


def _optimizer_settings(
    problem: NetworkProblem, run: Run, name: str
) -> tuple[dict[str, Any], float]:
    given = run.optimizer or find_optimizer(name)(**problem.optimizer_defaults.get(name, {}))
    lr = run.lr or problem.default_rate(given)
    if not given.is_built_in() or given.name != name or lr is None:
        raise InputError(f"The plain loop has no optimizer '{given.name}' for {problem.name}.")
    values = given.values().items()
    return {k: getattr(problem, f"adam_{k}") if v is None else v for k, v in values}, lr


def _means(scores: list[tuple[Tensor, Tensor]]) -> list[float]:
    return [fmean(torch.stack(column).tolist()) for column in zip(*scores, strict=True)]
