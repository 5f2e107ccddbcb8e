"""Collects one layer's activations over the training passes between two steps."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from plasticity_sweep.dropin.activities import Gated, Peaked, Pooled, rows_of
from plasticity_sweep.dropin.flow.modules import is_dense, widths
from plasticity_sweep.dropin.flow.sites import Site
from plasticity_sweep.dropin.hooks import Hook
from plasticity_sweep.engine.parts import Activity
from plasticity_sweep.errors import InputError
from plasticity_sweep.torch_private import in_backward

#: The properties of an `Activity` that add up over batches.
STATISTICS = ("fired", "positives", "total", "total_magnitude")
EVERYTHING = (*STATISTICS, "values")
#: Activations beyond this many are summed up at once, so that they are not kept alive.
_MOST_KEPT = 2**20

DATA_PARALLEL = (
    "The replicas of nn.DataParallel see different units fire, in threads of their own. "
    "Use DistributedDataParallel."
)


class Observer:
    """`needs` are those of `EVERYTHING` that will be read."""

    def __init__(
        self, model: nn.Module, site: Site, dtype: torch.dtype, needs: Collection[str]
    ) -> None:
        self.site = site
        self.dtype = dtype
        self.modules = modules_of(model, site)
        self.layer, self.tapped, *partner = self.modules
        self.units = widths(self.layer)[0]
        self.positional_axes = len(getattr(self.layer, "kernel_size", ()))
        self.feeds_dense = any(is_dense(model.get_submodule(name)) for name in site.readers)
        meaning = site.function.meaning
        self.meaning = replace(meaning, signed=True) if partner else meaning
        unknown = () if meaning.fires else ("fired", "positives")
        self.statistics = [name for name in STATISTICS if name in needs and name not in unknown]
        self.keep_values = "values" in needs
        self.only_firing = self.statistics == ["fired"] and not partner
        #: Whether to keep the latest pass's outputs with their gradient, for `differentiable`.
        self.keep_graph = False
        self.attached: dict[str, Tensor] = {}
        self.latest: dict[str, Tensor] = {}
        self.seen: Activity | None = None
        #: [units]; it is finite if all that was seen is.
        self.peak: Tensor | None = None
        self.saw_forward_pass = False
        if site.tap == "reader":
            handle = self.tapped.register_forward_pre_hook(self._see_input, with_kwargs=True)
        else:
            handle = self.tapped.register_forward_hook(self._see_output)
        self.hooks = [Hook(self.tapped, handle)]
        self.hooks += [
            Hook(each, each.register_forward_hook(self._see_partner)) for each in partner
        ]

    def take(self) -> tuple[Activity | None, Tensor | None]:
        """All that was seen since the last call, as one batch, and its `peak`."""
        self._absorb_latest()
        taken = self.seen, self.peak
        self.seen, self.peak, self.saw_forward_pass = None, None, False
        self.attached.clear()
        return taken

    def differentiable(self) -> Activity:
        """The latest pass's activations, in autograd's graph."""
        if "own" not in self.attached:
            raise InputError(f"A penalty needs '{self.site.incoming}', which has not run.")
        own = self.attached.pop("own")
        own = self.site.function(own) if self.site.tap == "before" else own
        return self._activity(own, self.attached.pop("partner", None))

    def remove(self) -> None:
        for hook in self.hooks:
            hook.remove()

    def _see_input(
        self, module: nn.Module, arguments: tuple[Tensor], named: dict[str, Any]
    ) -> None:
        self._see_output(module, None, arguments[0] if arguments else next(iter(named.values())))

    def _see_output(self, module: nn.Module, _: object, values: Tensor) -> None:
        if self._counts():
            if module is not self.tapped:
                raise InputError(DATA_PARALLEL)
            before = self.site.tap == "before"
            self._see(
                "own", values, self.site.function(values.detach()) if before else values.detach()
            )

    def _see_partner(self, _: nn.Module, __: object, values: Tensor) -> None:
        if self._counts():
            self._see("partner", values, values.detach())

    def _counts(self) -> bool:
        if not (self.layer.training and torch.is_grad_enabled()):
            return False
        # Checkpointing repeats a pass. In its reentrant form, only the repeat has gradients.
        if in_backward():
            return not self.saw_forward_pass
        self.saw_forward_pass = True
        return True

    def _see(self, role: str, attached: Tensor, values: Tensor) -> None:
        if self.keep_graph:
            self.attached[role] = attached.clone()
        if role in self.latest:
            self._absorb_latest()
        self.latest[role] = values
        if values.numel() > _MOST_KEPT and len(self.latest) == len(self.hooks):
            self._absorb_latest()

    def _absorb_latest(self) -> None:
        """Put off until now, since small operations cost more between a pass's large ones."""
        latest, self.latest = self.latest, {}
        if len(latest) < len(self.hooks) or not latest["own"].numel():
            return
        own = latest["own"]
        if self.only_firing:
            units_axis, examples = self._layout(own)
            if own.shape[units_axis] != self.units:
                own = own.unflatten(units_axis, (self.units, -1))
            others = [axis for axis in range(own.dim()) if axis != units_axis]
            peak = own.amax(others) if others else own
            batch: Activity = Peaked(peak, examples, own.numel() // self.units)
        else:
            batch = self._activity(own, latest.get("partner"))
            peak = batch.total_magnitude[0]
        self.peak = peak if self.peak is None else self.peak.maximum(peak)
        if self.seen is not None or (not self.keep_values and own.numel() > _MOST_KEPT):
            batch = self._pooled([batch] if self.seen is None else [self.seen, batch])
        self.seen = batch

    def _activity(self, own: Tensor, partner: Tensor | None) -> Activity:
        activity = Activity(self._arranged(own).to(self.dtype), self.meaning)
        return activity if partner is None else Gated(activity, self._arranged(partner))

    def _layout(self, values: Tensor) -> tuple[int, int]:
        """The axis of the units, and the number of examples."""
        shape, site = values.shape, self.site
        if site.axis is not None:
            axis = site.axis % len(shape)
        elif self.positional_axes:
            # On its way to a dense layer, a matrix is a flattened batch.
            flattened = len(shape) == 2 and self.feeds_dense
            lone_example = len(shape) == self.positional_axes + 1 and not flattened
            return (0, 1) if lone_example else (1, shape[0])
        else:
            axis = len(shape) - 1
        if shape[axis] != self.units:
            raise InputError(
                f"'{site.incoming}' has {self.units} units, but {shape[axis]} lie along "
                f"that axis of '{site.observed}'. Correct its entry in `units`."
            )
        rest = [*shape[:axis], *shape[axis + 1 :], 1]
        return axis, rest[not site.batch_first and len(shape) > 2]

    def _arranged(self, values: Tensor) -> Tensor:
        """[1, examples, positions, units]"""
        axis, examples = self._layout(values)
        if self.positional_axes and self.site.axis is None:
            return values.reshape(1, examples, self.units, -1).mT
        if self.site.axis is not None:
            values = values.movedim(axis, -1)
        if not self.site.batch_first and values.dim() > 2:
            values = values.transpose(0, 1)
        return values.reshape(1, examples, -1, self.units)

    def _pooled(self, batches: list[Activity]) -> Activity:
        """It keeps values only if they are needed, since accumulation is there to save memory."""
        first, *rest = batches
        statistics = {
            name: sum((getattr(each, name) for each in rest), getattr(first, name))
            for name in self.statistics
        }
        examples, count = (
            sum(each.examples for each in batches),
            sum(each.count for each in batches),
        )
        values = partial(rows_of, batches if self.keep_values else [])
        return Pooled(self.meaning, examples, count, statistics, values)


def modules_of(model: nn.Module, site: Site) -> list[nn.Module]:
    """The incoming layer, the module at which it is observed, and any partner."""
    tapped = site.readers[0] if site.tap == "reader" else site.observed
    return [model.get_submodule(name) for name in (site.incoming, tapped, *site.sources[1:])]
