"""Small results folders built from plain values."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from plasticity_sweep.contract import Metric
from plasticity_sweep.results import Manifest, PlannedCell, PlannedConfig, RunResult, Store

TASKS = 10


def released_sweep(folder):
    """`results/reproduce` as release 0.1 wrote it. Its shards never change, so they are shared."""
    shutil.copytree(Path(__file__).parent / "format_1_reproduce", folder, dirs_exist_ok=True)
    (folder / "store/shards").mkdir()
    shipped = Path(__file__).parents[2] / "results/reproduce/store/shards"
    for shard in set(pd.read_parquet(folder / "store/index.parquet")["shard"]):
        shutil.copy(shipped / shard, folder / "store/shards")
    return folder


def cell(name="snr", etas=(0.1, 0.2, 0.3), tune=2, final=2, **changes):
    """A cell whose run ids read `snr/0.1/t0` and `snr/0.1/f0`."""
    configs = tuple(
        PlannedConfig(
            f"{name}/{eta}",
            {"eta": eta, "lr": 0.01},
            tuple(f"{name}/{eta}/t{seed}" for seed in range(tune)),
            tuple(f"{name}/{eta}/f{seed}" for seed in range(final)),
        )
        for eta in etas
    )
    values = {
        "cell_id": name,
        "problem": "permuted_mnist",
        "optimizer": "sgd",
        "algorithm": name,
        "problem_settings": {"tasks": TASKS},
        "data": "mnist",
        "tasks": TASKS,
        "tune_tasks": TASKS,
        "tune_seeds": tuple(range(tune)),
        "final_seeds": tuple(range(100, 100 + final)),
        "metrics": (Metric("final_accuracy", "accuracy", 9, 10), Metric("early", "loss", 0, 2)),
        "grid": {"eta": list(etas), "lr": [0.01]},
        "configs": configs,
    }
    return PlannedCell(**values | changes)


def result(run_id, loss=1.0, status="completed", tasks=TASKS, accuracy=0.5, **columns):
    curve = {"loss": np.full(tasks, loss), "accuracy": np.linspace(0, accuracy, tasks)}
    curve |= {name: np.full(tasks, value) for name, value in columns.items()}
    return RunResult(run_id, status, curve, seconds=1.5, device="cpu", step="fused")


def started(location, *cells):
    store = Store(location)
    store.create()
    manifest = Manifest(cells or (cell(),), "example", "algorithms: {snr: {}}\n")
    store.write_manifest(manifest)
    return store, manifest


def tune(store, planned, best=0.2):
    for config in planned.configs:
        loss = 1 + abs(config.hyperparameters["eta"] - best)
        store.write_shard([result(run_id, loss) for run_id in config.tune_runs])


def finished(location):
    """The default cell, won by 0.2 and finished with accuracies of 0.6 and 0.8."""
    store, manifest = started(location)
    tune(store, manifest.cells[0])
    store.write_shard([result("snr/0.2/f0", accuracy=0.6), result("snr/0.2/f1", accuracy=0.8)])
    return store, manifest
