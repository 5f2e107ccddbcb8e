"""The results in the repository: real ones of format 1, which every release must open."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from plasticity_sweep import analysis, load_results, run_sweep
from plasticity_sweep.space import load_space
from tests.plugins.examples import write_examples

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "results" / "reproduce"
PAGE = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
CELL = ["problem", "optimizer", "algorithm"]


@pytest.fixture(scope="module")
def results():
    return load_results(FOLDER)


@pytest.fixture(scope="module")
def reported(results):
    return results.summary.query("metric == 'final_accuracy' and status == 'complete'")


def test_the_summary_follows_from_the_stored_curves(results, reported):
    assert results.complete
    assert len(reported) == 30
    for cell in reported.itertuples():
        finals = results.runs.query("stage == 'final' and cell_id == @cell.cell_id")
        curves = results.curves_of(finals["run_id"], ["accuracy"])
        tasks = finals["tasks"].max()
        assert len(curves) == cell.seeds * tasks
        assert curves.query("task >= 0.9 * @tasks")["accuracy"].mean() == pytest.approx(cell.mean)


def test_the_manual_has_each_cell_with_its_verdict(reported):
    published = analysis.published_values().query("table == 5").set_index(CELL)
    for cell in reported.itertuples():
        theirs = published.loc[cell.problem, cell.optimizer, cell.algorithm]
        difference = cell.mean - theirs["mean"]
        verdict = "**higher**" if difference > 0 else "**lower**"
        if abs(difference) <= max(0.015, 3 * theirs["std"]):
            verdict = "agrees"
        row = [
            f"{cell.mean:.3f} ± {cell.std:.3f}",
            f"{theirs['mean']:.3f} ± {theirs['std']:.3f}",
            f"{difference:+.3f}".replace("-", "−"),
            verdict,
        ]
        assert " | ".join(row) in PAGE


def test_the_tables_open_without_the_package(results):
    for name in ("cells", "runs", "selection", "summary"):
        table = pd.read_parquet(FOLDER / f"{name}.parquet")
        assert table["cell_id"].tolist() == getattr(results, name)["cell_id"].tolist()


def test_a_launch_finds_the_stored_runs(real_data, capsys):
    problems = ["permuted_mnist", "random_label_mnist"]
    run_sweep("reproduce", out=FOLDER, data=real_data, dry_run=True, problems=problems)
    assert "384 stored already, 0 to do" in capsys.readouterr().out


def test_best_holds_the_winners(results):
    selected = results.selection.query("status == 'selected'")
    winners = {
        "/".join(getattr(cell, key) for key in CELL): [json.loads(cell.hyperparameters)]
        for cell in selected.itertuples()
    }
    assert winners == {
        cell.label: [configuration.hyperparameters for configuration in cell.configurations]
        for cell in load_space("best").cells
    }


def test_the_manuals_comparison_trains_only_the_new_method(real_data, tmp_path, capsys):
    space = write_examples(tmp_path) / "compare.yaml"
    space.write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    cells = {"problems": "permuted_mnist", "optimizers": "sgd"}
    run_sweep(space, out=FOLDER, data=real_data, dry_run=True, **cells)
    assert "9 cells, 48 runs, 40 stored already, 8 to do" in capsys.readouterr().out
