"""A stored run's network. This is the one part of the package `results` that loads torch."""

import json
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plasticity_sweep.errors import InputError
from plasticity_sweep.results.store import SPACE, Store

if TYPE_CHECKING:
    from torch import nn

    from plasticity_sweep.space import Cell, Configuration


def load_model(store: Store, run: Mapping[Any, Any], data_id: str | None) -> "nn.Module":
    """Of a row of `runs`, whose data had this fingerprint."""
    weights = store.load_weights(run["shard"], run["run_id"])
    if weights is None:
        cause = "are missing or damaged" if run["has_weights"] is True else "were not saved"
        raise InputError(
            f"The weights of run {run['run_id']} {cause}. Launch with --save-weights, which keeps "
            "those of the final runs in store/weights. Delete a damaged file there first."
        )
    # A plug-in of the same name may have been edited since, and would build another network.
    with suppress(InputError):
        cell, configuration = _rebuilt(run)
        if cell.config_id(configuration, data_id) == run["config_id"]:
            return cell.problem.module(configuration.algorithm, weights)
    _load_plugins(store)
    cell, configuration = _rebuilt(run)
    return cell.problem.module(configuration.algorithm, weights)


def _rebuilt(run: Mapping[Any, Any]) -> tuple["Cell", "Configuration"]:
    from plasticity_sweep.registry import find_problem
    from plasticity_sweep.space import Cell

    problem = find_problem(run["problem"]).from_values(json.loads(run["problem_settings"]))
    cell = Cell(problem, run["optimizer"], run["algorithm"])
    return cell, cell.configure(json.loads(run["hyperparameters"]))


def _load_plugins(store: Store) -> None:
    """Run those that the stored space names, as launching it would."""
    from plasticity_sweep.space import load_space

    if manifest := store.read_manifest():
        # A local copy, since the folder may be on S3.
        with tempfile.TemporaryDirectory() as copy:
            Store(copy).write_manifest(manifest)
            load_space(Path(copy, SPACE))
