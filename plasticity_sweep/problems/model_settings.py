"""The side of a network problem that names a model, and holds that model's settings."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

from plasticity_sweep.contract import Problem
from plasticity_sweep.engine.model import Model
from plasticity_sweep.errors import InputError, SettingError
from plasticity_sweep.registry import find
from plasticity_sweep.settings import Spec, Value, setting


class ModelSettings(Problem):
    """`from_values` also takes the model's settings, such as `width`, among the problem's own."""

    #: The settings that it gives its default model, where a user gives none.
    model_defaults: ClassVar[Mapping[str, Value]] = {}

    model: str = setting("mlp", "The architecture")
    model_values: tuple[tuple[str, Any], ...] = dataclasses.field(
        default=(), metadata={"derived": True}
    )

    def __post_init__(self) -> None:
        architecture = self.architecture
        object.__setattr__(self, "model", architecture.name)
        object.__setattr__(self, "model_values", tuple(architecture.values().items()))
        super().__post_init__()

    @cached_property
    def architecture(self) -> Model:
        model = _model_class(self.model)
        return model.with_defaults(self._defaults_for(model), dict(self.model_values))

    @classmethod
    def accepted(cls, values: Mapping[str, object]) -> Mapping[str, Spec]:
        return {**cls.specs(), **cls._model_specs(values)}

    @classmethod
    def from_values(cls, values: Mapping[str, object]) -> Self:
        cls.refuse_unknown(values)
        of_model = cls._model_specs(values)
        own: dict[str, Any] = {key: values[key] for key in values if key not in of_model}
        return cls(
            **own, model_values=tuple((key, values[key]) for key in values if key not in own)
        )

    def values(self) -> dict[str, Value]:
        of_model = self._model_specs({"model": self.model})
        return super().values() | {k: v for k, v in self.model_values if k in of_model}

    def replace(self, **values: object) -> Self:
        """Another `model` drops the settings that it lacks, if they are at their defaults."""
        accepted, changed = self.accepted({"model": self.model, **values}), self.changed()
        kept = {k: v for k, v in self.values().items() if k in accepted or k in changed}
        return self.from_values(kept | values)

    @classmethod
    def _defaults_for(cls, model: type[Model]) -> Mapping[str, Value]:
        return cls.model_defaults if model.name == cls.specs()["model"].default else {}

    @classmethod
    def _model_specs(cls, values: Mapping[str, object]) -> dict[str, Spec]:
        """Of two settings with one name, the one that was added later gives way."""
        own, specs = cls.specs(), {}
        model = _model_class(values.get("model", own["model"].default))
        for key, spec in model.specs().items():
            if key in own and own[key].added_later == spec.added_later:
                raise SettingError(
                    "model", f"{model.name} and {cls.name} both have a setting '{key}'. Rename one."
                )
            if key not in own or own[key].added_later:
                default = cls._defaults_for(model).get(key, spec.default)
                specs[key] = dataclasses.replace(spec, default=spec.read(key, default))
        return specs


def _model_class(name: object) -> type[Model]:
    try:
        return find("model", str(name))
    except InputError as error:
        raise SettingError("model", str(error)) from None
