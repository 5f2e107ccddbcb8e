"""The results in the repository, and what the manual says of them."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from plasticity_sweep import analysis, load_results, run_sweep
from plasticity_sweep.shipped import default_results
from plasticity_sweep.space import load_space
from tests.plugins.examples import write_examples

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "results" / "reproduce"
LEADERBOARD = ROOT / "results" / "leaderboard"
PAGE = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
CELL = ["problem", "optimizer", "algorithm"]


def accuracies(results):
    return results.summary.query("metric == 'final_accuracy' and status == 'complete'")


def winners(results):
    return {
        "/".join(getattr(cell, key) for key in CELL): [json.loads(cell.hyperparameters)]
        for cell in results.selection.query("status == 'selected'").itertuples()
    }


def baselines():
    return {
        cell.label: [configuration.hyperparameters for configuration in cell.configurations]
        for cell in load_space("best").cells
    }


def assert_in_the_manual(reported):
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


@pytest.fixture(scope="module")
def results():
    return load_results(FOLDER)


@pytest.fixture(scope="module")
def reported(results):
    return accuracies(results)


def test_the_summary_follows_from_the_stored_curves(results, reported):
    assert results.complete
    assert len(reported) == 48
    for cell in reported.itertuples():
        finals = results.runs.query("stage == 'final' and cell_id == @cell.cell_id")
        curves = results.curves_of(finals["run_id"], ["accuracy"])
        tasks = finals["tasks"].max()
        assert len(curves) == cell.seeds * tasks
        assert curves.query("task >= 0.9 * @tasks")["accuracy"].mean() == pytest.approx(cell.mean)


def test_the_manual_has_each_cell_with_its_verdict(reported):
    assert_in_the_manual(reported)


def test_the_manual_has_the_decoders_verdicts():
    table = analysis.published_table(analysis.open_sweep(ROOT / "results" / "table2_start"))
    assert len(table.data) == 2
    for row in table.data.itertuples():
        figures = [
            f"{row.mean:.3f}",
            f"{row.published_mean:.3f} ± {row.published_std:.3f}",
            f"{row.difference:+.3f}".replace("-", "−"),
            row.verdict,
        ]
        assert " | ".join(figures) in PAGE.replace("**", "")


def test_the_tables_open_without_the_package(results):
    for name in ("cells", "runs", "selection", "summary"):
        table = pd.read_parquet(FOLDER / f"{name}.parquet")
        assert table["cell_id"].tolist() == getattr(results, name)["cell_id"].tolist()


def test_a_launch_finds_the_stored_runs(real_data, capsys):
    problems = ["permuted_mnist", "random_label_mnist"]
    run_sweep("reproduce", out=FOLDER, data=real_data, dry_run=True, problems=problems)
    assert "508 stored already, 0 to do" in capsys.readouterr().out


def test_best_holds_the_winners(results):
    assert baselines() == winners(load_results(LEADERBOARD)) | winners(results)


def test_the_manual_ranks_the_leaderboard_as_its_runs_do():
    ranked = accuracies(load_results(LEADERBOARD)).sort_values("mean", ascending=False)
    section = PAGE.partition("## The leaderboard")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(.+?)`.*\| (\S+ ± \S+) \|", section, re.MULTILINE) == [
        (cell.algorithm, f"{cell.mean:.3f} ± {cell.std:.3f}") for cell in ranked.itertuples()
    ]


def test_a_launch_finds_the_runs_on_the_part_of_cifar(real_data, capsys):
    batches = list(real_data.glob("cifar-10-batches-bin/data_batch_*.bin"))
    if sum(batch.stat().st_size for batch in batches) != 2000 * 3073:
        pytest.skip("needs the part of CIFAR-10 that the shipped runs used")
    run_sweep("reproduce", out=FOLDER, data=real_data, dry_run=True, problems="random_label_cifar")
    assert "stored already, 0 to do" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["leaderboard", "reproduce", "table2_start"])
def test_a_shipped_folder_is_left_alone_and_its_copy_is_not(name, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert default_results(name) == Path("results", f"{name}-local")
    shutil.copytree(ROOT / "results" / name, tmp_path / "results" / "compare")
    monkeypatch.chdir(tmp_path)
    assert default_results("compare") == Path("results", "compare")


def test_the_manuals_comparison_trains_only_the_new_method(real_data, tmp_path, capsys):
    space = write_examples(tmp_path) / "compare.yaml"
    space.write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
    out = shutil.copytree(FOLDER, tmp_path / "compare")
    shutil.copytree(LEADERBOARD / "store/shards", out / "store/shards", dirs_exist_ok=True)
    cells = {"problems": "permuted_mnist", "optimizers": "sgd"}
    run_sweep(space, ["seeds.final=3"], out=out, data=real_data, dry_run=True, **cells)
    assert "23 cells, 72 runs, 66 stored already, 6 to do" in capsys.readouterr().out
