import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from plasticity_sweep import load_results, merge
from plasticity_sweep.contract import Metric
from plasticity_sweep.results import Manifest, PlannedConfig, Store, refresh
from plasticity_sweep.space import load_space
from tests.results.folders import cell, finished, result, started, tune
from tests.results.test_faults import flip_a_bit
from tests.results.test_manifest import FORMAT_1
from tests.results.test_tables import assert_same


def launched(folder, *cells):
    store, manifest = started(folder, *cells)
    for planned in cells:
        tune(store, planned)
        store.write_shard([result(run_id) for run_id in planned.configs[1].final_runs])
    refresh(store, manifest)
    return folder


def merged(*folders, out):
    return merge.main([*map(str, folders), "--out", str(out)])


def snapshot(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def test_merged_folders_equal_one_launch_of_all_and_stay_as_they_were(tmp_path):
    a = launched(tmp_path / "a", cell("none"), cell("snr"))
    b = launched(tmp_path / "b", cell("snr"), cell("cbp"))
    whole = launched(tmp_path / "whole", cell("none"), cell("snr"), cell("cbp"))
    before = snapshot(a, b)
    for _ in range(2):
        assert merged(a, b, out=tmp_path / "c") == 0
        assert_same(load_results(tmp_path / "c"), load_results(whole))
    assert snapshot(a, b) == before


def test_two_unfinished_copies_of_a_cell_finish_each_other_with_their_weights(tmp_path):
    tune(started(tmp_path / "a")[0], cell())
    finals = [result(f"snr/0.2/f{seed}") for seed in range(2)]
    started(tmp_path / "b")[0].write_shard([*finals, replace(result("kept"), weights={"w": [1]})])
    assert merged(tmp_path / "a", tmp_path / "b", out=tmp_path / "c") == 0
    assert load_results(tmp_path / "c").complete
    assert Store(tmp_path / "c").weighted() == {"kept"}


def test_a_cell_that_one_folder_had_no_data_for_comes_from_the_other(tmp_path):
    unknown = tuple(PlannedConfig(c.config_id, {}, (), ()) for c in cell().configs)
    started(tmp_path / "a", cell(cell_id="no data", skipped="Absent.", data=None, configs=unknown))
    finished(tmp_path / "b")
    assert merged(tmp_path / "a", tmp_path / "b", out=tmp_path / "c") == 0
    assert load_results(tmp_path / "c").cells["status"].tolist() == ["complete"]


@pytest.mark.parametrize(
    ("identity", "trials", "status"), [("0fx16", 16, 0), (None, 3, 0), ("0fx20", 20, 2)]
)
def test_a_search_that_repeated_itself_is_compared_by_its_budget(
    tmp_path, capsys, identity, trials, status
):
    started(tmp_path / "other", cell(identity=identity, trials=trials))
    ended = launched(tmp_path / "ended", cell(identity="0fx16", trials=3))
    assert merged(tmp_path / "other", ended, out=tmp_path / "c") == status
    if status:
        assert "trials 20 against 16" in capsys.readouterr().err
    else:
        assert load_results(tmp_path / "c").complete


def edited(planned):
    return tuple(replace(each, config_id=f"{each.config_id}!") for each in planned.configs)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"etas": (0.1, 0.2)}, '"eta": [0.1, 0.2, 0.3]'),
        ({"final": 3}, "final seeds [100, 101] against [100, 101, 102]"),
        ({"tune_tasks": 5}, "tuning tasks 10 against 5"),
        ({"select_by": Metric("early", "loss", 0, 2)}, "select_by null against"),
        ({"cell_id": "other", "data_id": "other"}, "the content of its data differs"),
        ({"cell_id": "other"}, "the code of its problem or model differs"),
        ({"configs": edited(cell())}, "the code or version of its algorithm"),
    ],
)
def test_one_cell_defined_twice_is_refused_with_the_cause(tmp_path, capsys, changes, cause):
    started(tmp_path / "a", cell(data_id="mnist"))
    started(tmp_path / "b", cell(**{"data_id": "mnist"} | changes))
    assert merged(tmp_path / "a", tmp_path / "b", out=tmp_path / "c") == 2
    message = capsys.readouterr().err
    assert "define permuted_mnist/sgd/snr differently" in message and cause in message
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize("edit", ["", "    slope = 2\n"])
def test_two_plug_ins_of_one_name_are_refused_in_different_cells_too(tmp_path, capsys, edit):
    text = 'class Mine(NetworkAlgorithm):\n    name: ClassVar[str] = "mine"\n'
    for name, code in {"mine": text, "mine+l2": text + edit}.items():
        files = {f"plugins/{len(code)}/mine.py": code}
        Store(tmp_path / name).write_manifest(Manifest((cell(name),), files=files))
    assert merged(tmp_path / "mine", tmp_path / "mine+l2", out=tmp_path / "c") == 2 * bool(edit)
    assert ("different code for the plug-in 'mine'" in capsys.readouterr().err) == bool(edit)


@pytest.mark.parametrize(("second", "status"), [("helper.py", 2), ("subclass.py", 0)])
def test_so_are_two_that_differ_only_in_a_file_that_they_import(tmp_path, second, status):
    main = 'import helper\nclass Mine(NetworkAlgorithm):\n    name = "mine"\n'
    plugin = {"mine.py": main, "helper.py": "SLOPE = 1"}
    for name, texts in {"mine": plugin, "mine+l2": plugin | {second: "SLOPE = 2"}}.items():
        files = {f"plugins/{len(name)}/{path}": text for path, text in texts.items()}
        Store(tmp_path / name).write_manifest(Manifest((cell(name),), files=files))
    assert merged(tmp_path / "mine", tmp_path / "mine+l2", out=tmp_path / "c") == status


@pytest.mark.parametrize(
    ("second", "out", "words"),
    [
        ("b", "a", "never changes its inputs"),
        ("b", "a/inside", "never changes its inputs"),
        ("b", "link", "never changes its inputs"),
        ("absent", "c", "does not exist"),
        ("tables", "c", "needs its store/"),
        ("damaged", "c", "manifest.json"),
    ],
)
def test_bad_input_changes_nothing(tmp_path, capsys, second, out, words):
    for name in ("a", "b", "tables", "damaged"):
        refresh(*finished(tmp_path / name))
    shutil.rmtree(tmp_path / "tables/store")
    flip_a_bit(tmp_path / "damaged/store/manifest.json")
    (tmp_path / "link").symlink_to(tmp_path / "b")
    before = snapshot(tmp_path)
    assert merged(tmp_path / "a", tmp_path / second, out=tmp_path / out) == 2
    assert words in capsys.readouterr().err and snapshot(tmp_path) == before


def test_a_damaged_shard_stays_behind_and_leaves_its_cell_incomplete(tmp_path, capsys):
    a = launched(tmp_path / "a", cell())
    flip_a_bit(next(a.glob("store/shards/*")))
    before = snapshot(a)
    assert merged(a, out=tmp_path / "c") == 0
    assert "Incomplete cells: 1" in capsys.readouterr().out and snapshot(a) == before


def test_a_folder_of_format_1_merges_with_a_new_one(tmp_path):
    assert merged(FORMAT_1, launched(tmp_path / "b", cell("cbp")), out=tmp_path / "c") == 0
    results = load_results(tmp_path / "c")
    assert results.complete and len(results.curves) == 160


def test_data_sets_of_one_name_stay_apart_in_the_merged_space(tmp_path):
    for name in ("clean", "noisy"):
        path = str(tmp_path / name / "digits")
        Path(path).mkdir(parents=True)
        problems = {"permuted_mnist": {"data": path}}
        space = load_space({"problems": problems, "optimizers": ["sgd"], "algorithms": ["snr"]})
        planned = cell(cell_id=name, data_id=name, problem_settings={"data": path})
        out = tmp_path / f"{name} results"
        Store(out).write_manifest(Manifest((planned,), name, space.to_portable_yaml(str(out))))
    assert merged(tmp_path / "clean results", tmp_path / "noisy results", out=tmp_path / "c") == 0
    cells = load_space(tmp_path / "c/resolved_space.yaml").cells
    assert [Path(each.problem.data).parent.name for each in cells] == ["clean", "noisy"]


def test_the_merged_space_gives_each_cell_once(tmp_path):
    spaces = {"a": ["none", "snr"], "b": ["snr", "l2"]}
    for name, algorithms in spaces.items():
        space = load_space(
            {"problems": ["permuted_mnist"], "optimizers": ["sgd"], "algorithms": algorithms}
        )
        Store(tmp_path / name).write_manifest(
            Manifest(tuple(map(cell, algorithms)), name, space.to_yaml())
        )
    assert merged(tmp_path / "a", tmp_path / "b", out=tmp_path / "c") == 0
    cells = load_space(tmp_path / "c/resolved_space.yaml").cells
    assert [each.algorithm for each in cells] == ["none", "snr", "l2"]
    assert load_results(tmp_path / "c").name == "a+b"


@pytest.mark.parametrize(
    ("identity", "alike", "status"), [(None, 1, 0), ("ax2", 0, 0), ("bx2", 0, 2)]
)
def test_searches_that_differ_in_last_bits_merge_if_their_code_is_one(
    tmp_path, identity, alike, status
):
    """Release 0.1 has no identity, but the id of a proposal that both made vouches for the code."""
    here = cell(identity="ax2", trials=len(cell().configs))
    elsewhere = tuple(
        replace(
            config,
            config_id=f"{config.config_id}'",
            hyperparameters={key: x * (1 + 2e-15) for key, x in config.hyperparameters.items()},
        )
        for config in here.configs[alike:]
    )
    started(tmp_path / "a", here)
    started(
        tmp_path / "b", replace(here, identity=identity, configs=here.configs[:alike] + elsewhere)
    )
    assert merged(tmp_path / "a", tmp_path / "b", out=tmp_path / "c") == status
