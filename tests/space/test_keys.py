"""Optimizers' settings, combinations, `select_by`, sizes, default grids and stored paths."""

import json
import shutil

import pytest

from plasticity_sweep.errors import InputError
from plasticity_sweep.plugins.loading import activate
from plasticity_sweep.registry import find_algorithm, find_problem
from plasticity_sweep.space import Range, Space, load_space, read_config, write_config

PLAIN = "problems: [permuted_mnist]\nalgorithms: [none]\n"


def ids(cell):
    return [cell.run_id(each, 0, 1, "data") for each in cell.configurations]


def test_an_optimizers_lists_are_selected_over_and_its_defaults_keep_their_ids(load):
    sgd, adamw = load(PLAIN + "optimizers: {AdamW: {lr: 0.1}, sgd: {momentum: [0.9, 0]}}").cells
    assert [each.hyperparameters for each in sgd.configurations] == [
        {"lr": 0.01, "optimizer.momentum": 0},
        {"lr": 0.01, "optimizer.momentum": 0.9},
    ]
    assert [each.run(0).optimizer.momentum for each in sgd.configurations] == [0, 0.9]
    assert sgd.defaults() == {"lr": 0.01, "optimizer.momentum": 0}
    assert (adamw.optimizer, adamw.axes) == ("adamw", {"lr": (0.1,)})
    plain = load(PLAIN).cells[0]
    assert ids(sgd)[0] == ids(plain)[0] != ids(sgd)[1]
    assert sgd.cell_id("data") == plain.cell_id("data")


@pytest.mark.parametrize("listing", ["", "optimizers: [sgd, adam]"])
def test_an_override_reaches_one_optimizer_and_keeps_the_others(load, listing):
    overrides = ["optimizers.sgd.momentum={low: 0, high: 0.9}", "trials=4"]
    sgd, adam = load(PLAIN + listing, *overrides, "optimizers.*.weight_decay=0.5").cells
    assert (sgd.ranges, adam.ranges) == ({"optimizer.momentum": Range(0, 0.9)}, {})
    assert sgd.axes["optimizer.weight_decay"] == adam.axes["optimizer.weight_decay"] == (0.5,)
    with pytest.raises(InputError, match="override .* has no 'sdg' under optimizers"):
        load(PLAIN + listing, "optimizers.sdg.momentum=0.9")


def test_a_problems_own_optimizer_settings_apply_where_the_user_is_silent(load, monkeypatch):
    own = {"sgd": {"momentum": 0.9}}
    monkeypatch.setattr(find_problem("permuted_mnist"), "optimizer_defaults", own)
    for overrides, momentum in [([], 0.9), (["optimizers.sgd.momentum=0"], 0)]:
        cell = load(PLAIN, *overrides).cells[0]
        run = cell.configurations[0].run(0)
        assert run.optimizer.momentum == momentum
        assert read_config("permuted_mnist", "none", write_config(cell, [run]))[1] == [run]
    assert read_config("permuted_mnist", "none")[1][0].optimizer.momentum == 0.9


def test_a_combinations_settings_in_files_overrides_and_filters(load):
    text = """
        optimizers: sgd
        problems: [permuted_mnist]
        algorithms:
          CBP + L2: {cbp.rate: 0.5, strength: [1, 2]}
          l2+l2_init: {l2.strength: 1, l2_init.strength: {low: 1, high: 2}}
        trials: 3
    """
    overrides = ["cbp+l2.l2.strength=3", "cbp+l2.rate=4", "l2+l2_init.l2_init.strength.high=5"]
    space = load(text, *(f"algorithms.{override}" for override in overrides))
    first, second = space.cells
    assert first.axes == {"lr": (0.01,), "rate": (4,), "strength": (3,)}
    assert (second.axes["l2.strength"], second.ranges) == ((1,), {"l2_init.strength": Range(1, 5)})
    assert space.choose(algorithms=["cbp + L2"]) == (first,)
    assert first.components[:2] == [find_algorithm("cbp"), find_algorithm("l2")]


def test_only_selection_by_mean_loss_is_pruned(load):
    text = PLAIN + "prune: true\ntune_fraction: 0.1\noptimizers: sgd"
    by_loss, by_accuracy = (
        load(text, f"select_by={name}") for name in ("mean_loss", "Final-Accuracy")
    )
    assert (by_loss.cells[0].prune, by_accuracy.cells[0].prune) == (True, False)
    assert not [each for each in by_loss.warnings() if "prune" in each]
    assert "`prune` is off" in by_accuracy.warnings()[0]
    metric, tasks = by_accuracy.cells[0].selection_metric, by_accuracy.cells[0].tasks("tune")
    assert (metric.column, metric.better, metric.stop) == ("accuracy", "higher", tasks)
    assert ids(by_loss.cells[0]) == ids(by_accuracy.cells[0])


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("[30, 20, 20]", ["30x20x20"]),
        ("30 x 20", ["30x20"]),
        ("[[30, 20], [10]]", ["10", "30x20"]),
        ("[30x20, null]", [None, "30x20"]),
    ],
)
def test_a_list_of_widths_is_one_network(load, written, values):
    space = load(PLAIN, "optimizers=sgd", f"problems.permuted_mnist.widths={written}")
    assert [cell.problem.values()["widths"] for cell in space.cells] == values


GRIDDED = """
from plasticity_sweep import NetworkAlgorithm, register, setting

@register
class Mine(NetworkAlgorithm):
    name = "mine"
    size: int = setting(1, grid=(8, 2))
    share: float = setting(0.5, grid=(0.1, 0.2, 0.3))
"""


def test_default_grids_fill_in_what_is_left_out(load, write):
    write(GRIDDED, "mine.py")
    text = """
        plugins: mine.py
        optimizers: sgd
        problems: [permuted_mnist]
        algorithms: {mine: {}, mine+layer_norm: {share: 0.7}}
    """
    try:
        assert [cell.budget for cell in load(text).cells] == [1, 1]
        alone, both = load(text, "default_grids=true").cells
        assert alone.axes == {"lr": (0.01,), "share": (0.1, 0.2, 0.3), "size": (2, 8)}
        assert both.axes == {"lr": (0.01,), "share": (0.7,), "size": (2, 8)}
    finally:
        activate([])


def test_a_range_of_rates_gives_every_method_the_same_budget(load):
    overrides = ["algorithms=[none, snr, redo]", "optimizers={sgd: {lr: {low: 1e-3, high: 1}}}"]
    space = load(PLAIN + "default_grids: true\ntrials: 12", *overrides)
    assert [cell.budget for cell in space.cells] == [12, 12, 12]


def test_labels_differ_however_near_the_values(load):
    space = load(PLAIN, "problems.permuted_mnist.adam_beta2=[0.9999991, 0.9999992]")
    assert len({cell.label for cell in space.cells}) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("optimizers: {sgd: {momentun: 1}}", "optimizers.sgd.momentun: there is no such setting"),
        ("optimizers: {sgd: {momentum: -1}}", "optimizers.sgd.momentum: '-1' is not allowed"),
        ("optimizers: {adamv: {}}", "optimizers.adamv: 'adamv' is not a known optimizer"),
        ("optimizers: {sgd: 0.9}", "optimizers.sgd: give keys with values"),
        ("optimizers: []", "optimizers: the list is empty"),
        ("select_by: final_acuracy", "select_by: .* Did you mean 'final_accuracy'"),
        ("select_by: final_test_accuracy", "select_by: .* has no metric .* `held_out`"),
        ("blocks: [{algorithms: {l2+l2_init: {strength: 1}}}]", r"strength: .*l2\.strength"),
        ("blocks: [{algorithms: {cbp+l2: {strength: 1, l2.strength: 2}}}]", "given twice"),
        ("blocks: [{algorithms: [cbp+l3]}]", r"cbp\+l3: 'l3' is not a known algorithm"),
        ("blocks: [{problems: {permuted_mnist: {widths: [3, 0]}}}]", "widths: .* at least 1"),
    ],
)
def test_a_bad_key_gets_its_line(load, keys, message):
    with pytest.raises(InputError, match=f"space.yaml:3: .*{message}"):
        load(PLAIN + keys)


def test_all_of_these_survive_being_stored_and_sent(load):
    space = load("""
        optimizers: {sgd: {momentum: [0, 0.9]}, adamw: {weight_decay: {low: 0.1, high: 1}}}
        problems: {permuted_mnist: {widths: [[30, 20], [10]]}}
        algorithms: {l2+l2_init: {l2.strength: [1, 2]}, snr: {}}
        default_grids: true
        select_by: final_accuracy
        trials: 3
    """)
    assert (
        load(space.to_yaml()) == Space.from_json(json.loads(json.dumps(space.to_json()))) == space
    )
    for cell in space.cells:
        ends = [cell.extremes()[0].run(0), cell.extremes()[-1].run(0)]
        runs = [run for run in ends if run.shared_values() == ends[0].shared_values()]
        config = json.loads(json.dumps(write_config(cell, runs)))
        assert read_config(cell.problem.name, cell.algorithm, config)[1] == runs


def test_a_stored_space_finds_its_data_here_and_by_name_elsewhere(write, tmp_path):
    names = ["clean/digits", "noisy/digits", "own/mnist", "sets/a/b.npz"]
    for name in names:
        write("", f"project/{name}")
    path = write(PLAIN + "optimizers: sgd", "project/space.yaml")
    paths = [path.parent / name for name in names]
    space = load_space(path, {"problems.permuted_mnist.data": [*paths, "mnist"]})
    out = path.parent / "results"
    text = space.to_portable_yaml(str(out), path.parent / "sets")
    assert str(tmp_path) not in text
    assert load_space(write(text, "project/results/space.yaml")) == space

    elsewhere = shutil.copytree(out, tmp_path / "other/results")
    found = [cell.problem.data for cell in load_space(elsewhere / "space.yaml").cells]
    assert found == ["clean/digits", "noisy/digits", "own/mnist", "a/b.npz", "mnist"]


def test_each_alternative_of_the_data_is_found_and_stored(write):
    paths = [write("", f"project/{name}") for name in ("first.npz", "second.npz")]
    problem = {"permuted_mnist": {"data": f"{paths[0]} | second.npz | mnist"}}
    path = write(json.dumps({"problems": problem, "algorithms": "none"}), "project/space.yaml")
    space = load_space(path)
    assert space.cells[0].problem.data == f"{paths[0]} | {paths[1]} | mnist"
    text = space.to_portable_yaml(str(path.parent / "results"))
    assert load_space(write(text, "project/results/space.yaml")) == space
    elsewhere = load_space(write(text, "other/results/space.yaml"))
    assert elsewhere.cells[0].problem.data == "first.npz | second.npz | mnist"
