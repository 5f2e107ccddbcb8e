import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from plasticity_sweep import InputError, load_results
from plasticity_sweep.contract import Metric
from plasticity_sweep.results import Manifest, RunResult, Store, curves, refresh
from plasticity_sweep.results.schema import DERIVED_FILES
from tests.results.folders import TASKS, cell, finished, released_sweep, result, started, tune

FRAMES = ("cells", "runs", "selection", "summary", "curves")


def assert_same(one, other):
    for name in FRAMES:
        pd.testing.assert_frame_equal(getattr(one, name), getattr(other, name), check_exact=True)


def test_the_summary_is_of_the_winners_final_seeds(tmp_path):
    store, manifest = finished(tmp_path)
    store.write_shard([result("snr/0.1/f0", accuracy=1.0)])  # An earlier winner's.
    results = refresh(store, manifest)

    accuracy = results.summary.set_index("metric").loc["final_accuracy"]
    assert (accuracy["mean"], accuracy["seeds"]) == (pytest.approx(0.7), 2)
    assert accuracy["std"] == pytest.approx(np.std([0.6, 0.8], ddof=1))
    assert json.loads(results.selection.loc[0, "hyperparameters"]) == {"eta": 0.2, "lr": 0.01}
    finals = results.runs.query("stage == 'final'")
    assert finals["seed"].tolist() == [100, 101]
    assert finals["final_accuracy"].tolist() == [0.6, 0.8]
    assert json.loads(finals["metrics"].iloc[0]) == {"final_accuracy": 0.6, "early": 1.0}
    assert results.complete


def test_the_files_open_in_plain_pandas_after_a_move(tmp_path):
    results = refresh(*finished(tmp_path / "first"))
    moved = tmp_path / "moved here"
    moved.mkdir()
    for name in DERIVED_FILES:
        shutil.copy(tmp_path / "first" / name, moved)
        assert pq.read_schema(moved / name).metadata[b"format_version"] == b"1"
    for name in FRAMES:
        plain = pd.read_parquet(moved / f"{name}.parquet")
        pd.testing.assert_frame_equal(plain, getattr(results, name))
    assert_same(load_results(moved), results)
    assert load_results(moved).name == "example"


def test_the_order_of_arrival_and_the_packing_change_no_table(tmp_path):
    rng = np.random.default_rng(0)
    ids = [run_id for config in cell().configs for run_id in config.tune_runs + config.final_runs]
    runs = [RunResult(run_id, "completed", {"loss": rng.random(TASKS)}) for run_id in ids]
    outcomes = []
    for size in (1, 5):
        store, manifest = started(tmp_path / str(size))
        rng.shuffle(runs)
        for start in range(0, len(runs), size):
            store.write_shard(runs[start : start + size])
        outcomes.append(refresh(store, manifest))
        del outcomes[-1].runs["shard"]
    assert_same(*outcomes)


def test_unfinished_cells_stay_visible_and_get_no_mean(tmp_path):
    names = ("untouched", "tuning", "one_final", "final_diverged", "all_diverged")
    cells = {name: cell(name) for name in names}
    store, manifest = started(tmp_path, *cells.values())
    store.write_shard([result("tuning/0.1/t0"), RunResult("tuning/0.1/t1", "failed", error="Oh")])
    for name in ("one_final", "final_diverged"):
        tune(store, cells[name])
        store.write_shard([result(f"{name}/0.2/f0")])
    store.write_shard([result("final_diverged/0.2/f1", math.nan, "diverged", tasks=3)])
    tune(store, cells["all_diverged"], best=math.nan)
    results = refresh(store, manifest)

    assert results.cells["status"].tolist() == ["incomplete"] * 3 + ["diverged"] * 2
    assert results.cells["missing_runs"].tolist() == [8, 6, 1, 0, 0]
    assert results.selection["config_id"].notna().tolist() == [False, False, True, True, False]
    assert len(results.summary) == 10 and results.summary["mean"].isna().all()
    unfinished = results.runs.query("status != 'completed'")
    assert len(unfinished) == 8 and unfinished["mean_loss"].isna().all()
    assert results.runs["error"].dropna().tolist() == ["Oh"]
    assert not results.complete


def test_one_shard_supplies_all_of_a_run_stored_twice(tmp_path):
    store, manifest = started(tmp_path)
    copies = [
        RunResult("snr/0.1/t0", "failed"),
        result("snr/0.1/t0", 3.0, "pruned", tasks=2),
        result("snr/0.1/t0", 2.0, "pruned", tasks=4),
        result("snr/0.1/t0", 1.0),
    ]
    for copy in copies:
        store.write_shard([copy])
        results = refresh(store, manifest)
        assert results.runs["status"].tolist() == [copy.status]
        assert results.curves["loss"].tolist() == list(copy.curve.get("loss", []))

    store.write_shard([result("snr/0.1/t0", 7.0)])
    results = refresh(store, manifest)
    assert results.curves["loss"].tolist() == [results.runs.loc[0, "mean_loss"]] * TASKS


def test_a_changed_space_hides_runs_and_deletes_none(tmp_path):
    store, manifest = finished(tmp_path)
    first = refresh(store, manifest)
    narrow = Manifest((cell(etas=(0.1, 0.3)),))
    store.write_manifest(narrow)
    assert len(refresh(store, narrow).runs) == len(load_results(tmp_path).runs) == 4
    store.write_manifest(manifest)
    assert_same(refresh(Store(tmp_path), manifest), first)


def test_extra_columns_are_kept_and_meaningless_ones_are_null(tmp_path):
    store, manifest = started(tmp_path)
    store.write_shard([result("snr/0.1/t0", effective_rank=7), result("snr/0.1/t1")])
    refresh(store, manifest)
    table = pq.read_table(tmp_path / "curves.parquet")
    assert table["effective_rank"].to_pylist() == [7.0] * TASKS + [None] * TASKS
    assert table["dead_fraction"].null_count == 2 * TASKS
    assert table["task"].to_pylist() == [*range(TASKS)] * 2


def test_a_further_column_gets_a_line_in_the_summary_and_an_absent_optional_one_none(tmp_path):
    optional = Metric("final_test_loss", "test_loss", 9, 10, optional=True)
    planned = cell(etas=(0.1,), tune=0, metrics=(Metric("mean_loss", "loss", 0, 10), optional))
    store, manifest = started(tmp_path, planned)
    store.write_shard([result(f"snr/0.1/f{n}", prediction_error=n) for n in range(2)])
    results = refresh(store, manifest)
    means = results.summary.set_index("metric")["mean"].to_dict()
    assert means == {"mean_loss": 1, "final_prediction_error": 0.5}
    assert json.loads(results.cells.loc[0, "metrics"])[1]["better"] == "neither"


def test_a_frame_has_a_column_for_each_setting_hyperparameter_and_metric(tmp_path):
    store, manifest = started(tmp_path, cell(problem_settings={"width": 50, "data": "/a"}))
    tune(store, manifest.cells[0])
    store.write_shard([result(f"snr/0.2/f{seed}") for seed in range(2)])
    results = refresh(store, manifest)
    runs = results.frame()
    assert runs["eta"].tolist() == [0.1, 0.1, 0.2, 0.2, 0.3, 0.3, 0.2, 0.2]
    assert runs.iloc[-1][["width", "lr", "early", "data", "problem.data"]].tolist() == [
        *(50, 0.01, 1.0, "mnist", "/a")
    ]
    assert runs["final_accuracy"].tolist() == [0.5] * 8
    assert results.frame("summary")[["eta", "width"]].to_numpy().tolist() == [[0.2, 50]] * 2
    assert "hyperparameters" in results.runs and "hyperparameters" not in runs
    assert load_results(started(tmp_path / "empty")[0].location).frame().empty
    with pytest.raises(InputError, match="Did you mean 'summary'"):
        results.frame("sumary")


@pytest.mark.parametrize("written", [True, False])
def test_curves_come_in_batches_of_whole_runs(tmp_path, monkeypatch, written):
    monkeypatch.setattr(curves, "BATCH_ROWS", 25)
    store, manifest = finished(tmp_path)
    if written:
        refresh(store, manifest)
    results = load_results(tmp_path)
    assert [len(batch) for batch in results.curve_batches(["loss"])] == [30, 30, 20]
    some = results.curves_of(["snr/0.2/f1", "snr/0.1/t1"], ["accuracy"])
    assert list(some) == ["run_id", "task", "accuracy"]
    assert some.groupby("run_id")["accuracy"].last().tolist() == [0.5, 0.8]
    assert results.curves_of([]).empty
    some.loc[0, "accuracy"] = 1.0  # The frame is the caller's to change.
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        results.curves_of(columns=["acuracy"])


def test_a_running_sweep_loads_as_it_stands_and_is_not_written_to(tmp_path):
    store, manifest = started(tmp_path)
    assert load_results(tmp_path).runs.empty and load_results(tmp_path).curves.empty
    store.write_shard([result("snr/0.1/t0")])
    refresh(store, manifest)
    early = load_results(tmp_path)
    store.write_shard([result("snr/0.1/t1")])
    files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert len(load_results(tmp_path).curves) == 2 * TASKS
    assert files == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    refresh(store, manifest)
    assert early.curves["run_id"].unique().tolist() == early.runs["run_id"].tolist()


@pytest.mark.parametrize("name", DERIVED_FILES)
def test_a_truncated_table_is_derived_again_or_reported(tmp_path, name):
    store, manifest = finished(tmp_path)
    whole = refresh(store, manifest)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-50])
    assert_same(load_results(tmp_path), whole)
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(InputError, match=name):
        len(load_results(tmp_path).curves)


def test_what_is_no_results_folder_gets_one_message(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_results(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no results"):
        load_results(tmp_path)
    pd.DataFrame({"mine": [1]}).to_parquet(tmp_path / "runs.parquet")
    with pytest.raises(InputError, match="no readable"):
        load_results(tmp_path)
    with pytest.raises(InputError, match="is a file"):
        load_results(tmp_path / "runs.parquet")
    with pytest.raises(InputError, match="s3://"):
        load_results("gs://bucket/results")


def test_a_newer_format_is_refused(tmp_path):
    refresh(*finished(tmp_path))
    (tmp_path / "store/format.json").write_text('{"format_version": 2}')
    for action in (Store(tmp_path).create, Store(tmp_path).stored_runs):
        with pytest.raises(InputError, match="format 2.*Upgrade"):
            action()
    shutil.rmtree(tmp_path / "store")
    table = pq.read_table(tmp_path / "runs.parquet")
    pq.write_table(
        table.replace_schema_metadata({"format_version": "2"}), tmp_path / "runs.parquet"
    )
    with pytest.raises(InputError, match="format 2.*Upgrade"):
        load_results(tmp_path)


@pytest.mark.parametrize("keep", ["*.parquet", "store"])
def test_a_folder_written_in_format_1_still_opens(tmp_path, keep):
    """The folder is a record of that format. Never write it again."""
    for path in (Path(__file__).parent / "format_1").glob(keep):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, tmp_path / path.name)
    results = load_results(tmp_path)
    assert results.selection["config_id"].tolist() == ["snr/0.2"]
    assert results.summary["mean"].tolist() == pytest.approx([0.7, 1.0])
    assert results.curves["accuracy"].iloc[-1] == 0.8 and len(results.curves) == 80
    if keep == "store":
        store = Store(tmp_path)
        assert store.packs() == [("a", "b")]
        assert store.load_checkpoint(["a", "b"]).state["weights"].tolist() == [1.0, 2.0]


def test_a_real_sweep_of_format_1_opens_whole(tmp_path):
    results = load_results(released_sweep(tmp_path))
    assert results.complete and not results.warnings
    for name in ("cells", "runs", "selection", "summary"):
        written = pd.read_parquet(tmp_path / f"{name}.parquet")
        if name == "cells":
            # Its JSON has gained keys.
            del written["metrics"]
        pd.testing.assert_frame_equal(getattr(results, name)[written.columns], written)
    assert len(results.runs) == 426
    assert len(results.curves) == results.runs["tasks_done"].sum()


def test_loading_imports_neither_ray_nor_torch(tmp_path):
    finished(tmp_path)
    code = (
        "import sys, plasticity_sweep; plasticity_sweep.load_results(sys.argv[1]).curves;"
        "assert not {'ray', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
