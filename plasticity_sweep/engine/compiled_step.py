"""The torch step as compiled kernels, which a GPU replays as one graph without the host's help."""

import errno
import logging
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx import GraphModule

from plasticity_sweep.engine.backend import PackTask
from plasticity_sweep.engine.compile_check import CompileFault, SelfCheck, Snapshot
from plasticity_sweep.engine.frozen_values import frozen_values
from plasticity_sweep.engine.memory import is_out_of_memory
from plasticity_sweep.engine.parts import state_kept_in_place
from plasticity_sweep.engine.recording import identify, record, tensors_of
from plasticity_sweep.engine.state import TrainState
from plasticity_sweep.engine.torch_step import TorchStep
from plasticity_sweep.engine.verdicts import Verdicts
from plasticity_sweep.errors import InputError
from plasticity_sweep.torch_private import write_order_kept, writes_to

OPTIONS: dict[str, Any] = {
    # Inductor would otherwise choose tiles and padding by timing them, and with them the last bits.
    "deterministic": True,
    "shape_padding": False,
}
_LONGEST_CAUSE = 300

_log = logging.getLogger(__name__)


class HiddenState(InputError):
    """The scratch steps have changed state that cannot be put back, so the pack must start anew."""

    def __str__(self) -> str:
        return (
            f"This method cannot be compiled: {self.args[0]}. Keep all its state in tensors of "
            "its parts, or turn compiling off."
        )


class CompiledStep(TorchStep):
    """Compiles the step for full batches, and checks it. After any fault it goes on eagerly.

    Compiling and checking take scratch steps that are then undone, so that a run's real steps use
    the same arithmetic wherever it was resumed.
    """

    mode = "compiled"

    def __init__(self, state: TrainState) -> None:
        super().__init__(state)
        self._size = state.recipe.batching.batch_size_at(0)
        self._compiled: Callable[..., object] | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._buffers: list[tuple[int, torch.Size]] = []

    def start_task(self, task: PackTask) -> None:
        super().start_task(task)
        buffers = [(values.data_ptr(), values.shape) for values in self.batches.buffers.values()]
        if buffers != self._buffers:
            self._buffers, self._graph = buffers, None

    def train(self, first: int, stop: int, active: np.ndarray) -> None:
        if self._compiled and (fault := self._changed_python_value()):
            self._fall_back(CompileFault(fault))
        super().train(first, stop, active)

    def take(self, batch_size: int) -> None:
        if self.mode == "eager":
            super().take(batch_size)
        elif batch_size != self._size:
            self._take_eagerly(batch_size)
        elif not self._compiled:
            self._take_first()
        else:
            try:
                self._take_compiled()
            except CompileFault as fault:
                # Capturing runs nothing, so the step is still to take.
                self._fall_back(fault)
                self.take(batch_size)

    def _take_first(self) -> None:
        """An eager step comes first. It fills caches, and shows what a graph would miss."""
        state = self.state
        self._frozen = frozen_values(state.stateful)
        snapshot = Snapshot(state.tensors() | state.scratch() | {"cursor": self.batches.cursor})
        self._take_eagerly(self._size)
        if change := self._changed_python_value():
            # That change cannot be undone, so this step counts.
            self._fall_back(CompileFault(change))
            return
        try:
            self._compile(snapshot)
        except CompileFault as fault:
            self._fall_back(fault)
        except OSError as error:
            self._fall_back(CompileFault(f"its files cannot be written: {error}"))
        snapshot.restore()
        self.take(self._size)

    def _compile(self, snapshot: Snapshot) -> None:
        state = self.state
        with _as_fault():
            snapshot.restore()
            batch = self.batches.next(self._size)
            recorded = self._record(batch, snapshot)
        verdicts = Verdicts(identify(recorded, batch, state.recipe.precision.name, OPTIONS))
        with verdicts.attempt() as has_passed, _as_fault(), write_order_kept():
            self._compiled = torch.compile(
                recorded.forward, fullgraph=True, dynamic=False, options=OPTIONS
            )
            _run_aside(partial(self._compiled, *batch), state.pack.device)
            if not has_passed:
                self._check(snapshot)

    def _record(self, batch: tuple[Tensor, ...], snapshot: Snapshot) -> GraphModule:
        recorded = record(self._learn_in_place, batch)
        saved = {values.untyped_storage().data_ptr() for values in snapshot.tensors.values()}
        others = [
            (values, writes_to(values))
            for values in tensors_of(recorded).values()
            if values.untyped_storage().data_ptr() not in saved
        ]
        if record(self._learn_in_place, batch).code != recorded.code:
            raise HiddenState("two steps differ in a Python value, such as a count or a draw")
        if any(writes_to(values) != before for values, before in others):
            raise HiddenState("a step changes a tensor that no part holds as an attribute")
        return recorded

    def _check(self, snapshot: Snapshot) -> None:
        state = self.state

        def on_the_same_batch(take: Callable[[], None]) -> None:
            # The task may have no second batch.
            self.batches.cursor.copy_(snapshot.saved["cursor"])
            take()

        SelfCheck(
            snapshot,
            {f"parameters/{name}": values for name, values in state.pack.parameters.items()},
            state.pack.force_reset,
            state.recipe.precision.rounding,
            eager=partial(on_the_same_batch, partial(self._take_eagerly, self._size)),
            compiled=partial(on_the_same_batch, self._take_compiled),
        ).run()

    def _take_compiled(self) -> None:
        compiled, device = self._compiled, self.state.pack.device
        assert compiled
        if device.type != "cuda":
            compiled(*self.batches.next(self._size))
            return
        if self._graph is None:
            with _as_fault():
                self._graph = _capture(lambda: compiled(*self.batches.next(self._size)), device)
        self._graph.replay()

    def _take_eagerly(self, batch_size: int) -> None:
        self._learn_in_place(*self.batches.next(batch_size))

    def _learn_in_place(self, *batch: Tensor) -> None:
        with state_kept_in_place(self.state.stateful):
            self.learn(*batch)

    def _changed_python_value(self) -> str | None:
        now, before = frozen_values(self.state.stateful), self._frozen
        for path in sorted(now.keys() | before.keys()):
            if now.get(path) != before.get(path):
                return f"parts{path} is a Python value that changes. Keep it in a part's tensor"
        return None

    def _fall_back(self, fault: CompileFault) -> None:
        self.mode, self._compiled, self._graph = "eager", None, None
        _log.warning("trains eagerly, since its compiled step cannot be trusted: %s.", fault)


@contextmanager
def _as_fault() -> Iterator[None]:
    """A lack of memory or of disk space says nothing about the step."""
    try:
        yield
    except (CompileFault, HiddenState):
        raise
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        if is_out_of_memory(cause) or getattr(cause, "errno", None) == errno.ENOSPC:
            raise cause from None
        words = textwrap.shorten(str(cause), _LONGEST_CAUSE)
        raise CompileFault(f"{type(cause).__name__}: {words}") from error


def _run_aside(step: Callable[[], object], device: torch.device) -> None:
    """A first run compiles `step` and lets libraries allocate. Neither can be captured."""
    if device.type != "cuda":
        step()
        return
    side = torch.cuda.Stream(device)
    side.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize(device)


def _capture(step: Callable[[], object], device: torch.device) -> torch.cuda.CUDAGraph:
    """Notes the kernels of `step` without running them. Other threads may use CUDA meanwhile."""
    graph = torch.cuda.CUDAGraph()
    capturing = torch.cuda.graph(
        graph, stream=torch.cuda.Stream(device), capture_error_mode="thread_local"
    )
    # A capture that fails does not go back to the stream that it came from.
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream(device)), capturing:
        step()
    return graph
