import json
import re
from pathlib import Path

import pytest

from plasticity_sweep.errors import InputError, SettingError
from plasticity_sweep.space import Range, Space, load_space

PLAIN = "problems: [permuted_mnist]\nalgorithms: [none]\n"
DOCUMENTED = re.findall(
    r"```yaml\n(.*?)```",
    (Path(__file__).parents[2] / "docs" / "search-spaces.md").read_text("utf-8"),
    re.DOTALL,
)


def by_label(space):
    return {cell.label: cell for cell in space.cells}


def test_what_is_left_out_takes_the_papers_value(load):
    sgd, adam = load("problems: [random_label_mnist]\nalgorithms: [snr]").cells
    assert (sgd.axes, adam.axes) == ({"lr": (0.1,)}, {"lr": (0.001,)})
    assert (len(sgd.tune_seeds), len(sgd.final_seeds), sgd.prune) == (5, 5, False)
    assert sgd.tasks("tune") == sgd.tasks("final") == 100
    assert sgd.configurations[0].hyperparameters["estimator"] == "histogram"


def test_an_algorithms_lists_multiply_in_the_order_of_their_values(load):
    cell, _ = load("""
        problems: [permuted_mnist]
        algorithms: {shrink_perturb: {sigma: [0.2, 0.1], shrink: [1e-4, 1e-5], lr: 0.5}}
    """).cells
    assert [tuple(each.hyperparameters.values()) for each in cell.configurations] == [
        (0.5, 1e-5, 0.1),
        (0.5, 1e-5, 0.2),
        (0.5, 1e-4, 0.1),
        (0.5, 1e-4, 0.2),
    ]
    assert (cell.swept, cell.run_count) == (("shrink", "sigma"), 25)


def test_values_that_the_model_makes_equal_are_one_configuration(load):
    space = load("problems: [permuted_mnist]\nalgorithms: {snr: {window: [null, 16, 2]}}")
    assert [each.algorithm.window for each in space.cells[0].configurations] == [2, 16]


def test_a_problems_lists_make_cells_but_its_rates_are_selected_over(load):
    space = load("""
        optimizers: sgd
        problems: {permuted_mnist: {width: [100, 20], epochs: [3], lr: [0.1, 0.01]}}
        algorithms: [none]
    """)
    assert [cell.label for cell in space.cells] == [
        "permuted_mnist[width=20]/sgd/none",
        "permuted_mnist[width=100]/sgd/none",
    ]
    assert [cell.budget for cell in space.cells] == [2, 2]


def test_an_algorithms_rate_comes_before_the_problems_and_that_before_the_default(load):
    space = load("""
        problems: {permuted_mnist: {lr: {sgd: 0.5}}}
        algorithms: {none: {}, l2: {lr: {adam: 0.2}}, cbp: {lr: 0.3}}
    """)
    rates = {(cell.optimizer, cell.algorithm): cell.axes["lr"][0] for cell in space.cells}
    assert rates == {
        ("sgd", "none"): 0.5,
        ("sgd", "l2"): 0.5,
        ("sgd", "cbp"): 0.3,
        ("adam", "none"): 0.001,
        ("adam", "l2"): 0.2,
        ("adam", "cbp"): 0.3,
    }


def test_an_optimizer_that_a_problem_does_not_take_is_skipped(load):
    space = load("optimizers: [sgd, adam]\nproblems: [permuted_shakespeare]\nalgorithms: [none]")
    assert [cell.optimizer for cell in space.cells] == ["adam"]


def test_tuning_and_final_seeds_never_meet_and_only_grow(load):
    few = load(PLAIN).cells[0]
    many = load(PLAIN, "optimizers=sgd", "seeds={tune: 999000, final: 1000}").cells[0]
    assert many.tune_seeds[-1] < many.final_seeds[0]
    assert (many.tune_seeds[:5], many.final_seeds[:5]) == (few.tune_seeds, few.final_seeds)


@pytest.mark.parametrize(("share", "tasks", "tuned"), [(0.07, 100, 7), (0.2, 11, 3), (1e-9, 5, 1)])
def test_the_tuning_length_is_rounded_up_exactly(load, share, tasks, tuned):
    cell = load(PLAIN, f"tune_fraction={share}", f"problems.permuted_mnist.tasks={tasks}").cells[0]
    assert (cell.tasks("tune"), cell.tasks("final")) == (tuned, tasks)


def test_blocks_take_defaults_and_never_merge(load):
    cells = by_label(
        load("""
        optimizers: [adam]
        seeds: {tune: 3, final: 4}
        algorithms: {none: {}, l2: {strength: [1, 2]}}
        blocks:
          - problems: [permuted_mnist]
          - {problems: [permuted_mnist], algorithms: [none]}
          - {problems: [random_label_mnist], seeds: {final: 9}, algorithms: {l2: {strength: 3}}}
        """)
    )
    assert len(cells) == 3
    assert cells["permuted_mnist/adam/l2"].axes["strength"] == (1, 2)
    last = cells["random_label_mnist/adam/l2"]
    assert (last.axes["strength"], len(last.tune_seeds), len(last.final_seeds)) == ((3,), 3, 9)


def test_included_blocks_keep_their_own_keys_and_count_once(load, write):
    write("include: [vit]", "parts/a.yaml")
    write("include: [a, vit]", "parts/b.yml")
    space = load(PLAIN + "seeds: {final: 2}\ninclude: [parts/a.yaml, parts/b]")
    assert space.cells[2:] == load_space("vit").cells
    assert len(space.cells[0].final_seeds) == 2


RETUNED = """
problems: [random_label_mnist]
optimizers: [sgd]
algorithms: {cbp: {rate: [0.1, 0.2]}}
"""


@pytest.mark.parametrize("overrides", [[], ["algorithms.snr.eta=0.5"]])
@pytest.mark.parametrize(
    "text", [RETUNED + "include: [best]", "include: [best, mine]", "include: [mine, best]"]
)
def test_a_replaceable_cell_gives_way_wherever_it_is_included(load, write, text, overrides):
    write(RETUNED, "mine.yaml")
    baselines = by_label(load("include: [best]", *overrides))
    assert by_label(load(text, *overrides)) == baselines | by_label(load(RETUNED))


def test_the_plan_says_that_a_bare_name_has_replaced_a_tuned_baseline(load):
    text = "include: [best]\nproblems: [permuted_mnist]\noptimizers: [sgd]\nalgorithms: "
    assert not load(text + "[full_reset]").warnings()
    (warning,) = load(text + "[full_reset, snr]").warnings()
    assert re.match(r"permuted_mnist/sgd/snr: .*best\.yaml:\d+ are not used", warning)


def test_a_space_may_add_to_reproduce_what_it_lacked_in_the_first_release(load):
    cell = by_label(load(RETUNED + "include: [reproduce]"))["random_label_mnist/sgd/cbp"]
    assert cell.axes["rate"] == (0.1, 0.2)


def test_a_replaced_cell_need_not_be_valid(load):
    text = "problems: [permuted_mnist]\noptimizers: [sgd]\nblocks:\n"
    text += "  - {algorithms: [snr], seeds: {tune: 0}, replaceable: true}\n"
    swept = "algorithms.snr.eta=[0.1, 0.2]"
    with pytest.raises(InputError, match="nothing can be selected"):
        load(text, swept)
    (cell,) = load(text + "  - {algorithms: [snr]}", swept).cells
    assert len(cell.configurations) == 2


def test_a_baseline_that_is_restated_gives_no_warning(load):
    text = "include: [best]\nproblems: [permuted_mnist]\noptimizers: [sgd]\nseeds: {tune: 0}\n"
    assert not load(text + "algorithms: {snr: {eta: 0.02}}").warnings()


@pytest.mark.parametrize(("first", "second"), [("reproduce", "best"), ("best", "reproduce")])
def test_of_two_replaceable_cells_the_first_counts(load, first, second):
    both = load(f"include: [{first}, {second}]")
    alone = {name: by_label(load(f"include: [{name}]")) for name in (first, second)}
    assert by_label(both) == alone[second] | alone[first]
    (warning,) = [warning for warning in both.warnings() if "are not used" in warning]
    assert re.search(rf"and 47 more: .*{second}\.yaml:\d+", warning)


def test_cells_that_are_not_replaceable_must_agree(load):
    blocks = "blocks: [{seeds: {final: 1}}, {seeds: {final: 2}}]"
    with pytest.raises(InputError, match="permuted_mnist/sgd/none is defined differently"):
        load(PLAIN + blocks)


def test_paths_start_from_the_file_that_names_them(write, tmp_path, monkeypatch):
    beside, in_cwd = write("a", "my spaces/text.txt"), write("b", "work/text.txt")
    write("", "my spaces/mnist_sample")
    write(
        """
        problems: {permuted_shakespeare: {data: text.txt}, permuted_mnist: {data: mnist_sample}}
        algorithms: [none]
        """,
        "my spaces/inner.yaml",
    )
    write("include: my spaces/inner.yaml", "outer.yaml")
    monkeypatch.chdir(tmp_path / "work")

    def data(*overrides):
        return [cell.problem.data for cell in load_space("../outer.yaml", overrides).cells]

    assert data() == [str(beside), "mnist_sample", "mnist_sample"]
    assert data("problems.permuted_shakespeare.data=text.txt")[0] == str(in_cwd)
    assert data("problems.permuted_shakespeare.data=elsewhere.txt")[0] == "elsewhere.txt"


def test_anchors_and_references(load, monkeypatch):
    monkeypatch.setenv("TASKS", "7")
    cells = by_label(
        load("""
        problems:
          permuted_mnist: &small {tasks: "${oc.env:TASKS}", width: 9}
          random_label_mnist: {<<: *small, width: 11}
        algorithms:
          l2: {strength: [1, 2]}
          l2_init: {strength: "${algorithms.l2.strength}"}
        """)
    )
    cell = cells["random_label_mnist/sgd/l2_init"]
    assert (cell.problem.tasks, cell.problem.values()["width"]) == (7, 11)
    assert cell.axes["strength"] == (1, 2)


def test_an_override_reaches_every_block_that_has_its_name():
    before = by_label(load_space("paper"))
    overrides = ["algorithms.L2.strength=[1, 2]", "problems.permuted-mnist.tasks=77"]
    after = by_label(load_space("paper", overrides))
    assert after.keys() == before.keys()
    for label, cell in after.items():
        is_l2, is_short = cell.algorithm == "l2", cell.problem.name == "permuted_mnist"
        assert (cell.axes.get("strength") == (1, 2), cell.problem.tasks == 77) == (is_l2, is_short)
        assert (cell == before[label]) == (not is_l2 and not is_short)


def test_overrides_of_every_form(load):
    (cell,) = load(
        PLAIN + "seeds: {tune: 2}",
        "optimizers=adam",
        "seeds={final: 3}",
        "problems.*.tasks=9",
        "problems.permuted_mnist={epochs: 2}",
        "algorithms={snr: {eta: {low: 0.01, high: 0.1}}}",
        "algorithms.snr.eta.log=yes",
        "algorithms.snr.lr.adam=[0.1, 0.2]",
        "trials=12",
    ).cells
    assert (cell.problem.tasks, cell.problem.epochs, cell.run_count) == (9, 2, 12 * 2 + 3)
    assert (cell.ranges, cell.axes) == ({"eta": Range(0.01, 0.1, True)}, {"lr": (0.1, 0.2)})


def test_only_grids_are_pruned(load):
    overrides = ["prune=on", "trials=4", "algorithms={none: {}, cbp: {rate: {low: 0, high: 1}}}"]
    grid, searched = load(PLAIN, "optimizers=sgd", *overrides).cells
    assert (grid.prune, grid.budget, searched.prune, searched.budget) == (True, 1, False, 4)


def test_a_window_or_period_as_long_as_the_tuning_run_is_warned_of(load):
    text = """
        problems: {permuted_mnist: {tasks: 80}}
        algorithms: {snr: {eta: [0.1, 0.2]}, redo: {period: [4, 16, 32]}}
    """
    assert load(text).warnings() == []
    snr, redo = load(text, "tune_fraction=0.2").warnings()
    assert snr.startswith("permuted_mnist/snr: a `window` of 16 tasks")
    assert redo.startswith("permuted_mnist/redo: a `period` of 16, 32 tasks")


def test_choosing_cells():
    space = load_space("paper")
    chosen = space.choose(["Permuted-MNIST"], ["snr", "L2"], ["SGD"])
    assert [cell.label for cell in chosen] == ["permuted_mnist/sgd/snr", "permuted_mnist/sgd/l2"]
    assert space.choose() == space.cells
    with pytest.raises(InputError, match=r"--algorithms: .* Did you mean 'snr'"):
        space.choose(algorithms=["snrr"])
    with pytest.raises(InputError, match="--algorithms is empty"):
        space.choose(algorithms=[""])
    with pytest.raises(InputError, match=r"No cell .* --problems and --optimizers"):
        space.choose(["permuted_shakespeare"], optimizers=["sgd"])


def test_an_error_found_later_names_the_file_and_line(write):
    path = write("algorithms: [none]\nproblems:\n  permuted_mnist:\n    examples: 70000")
    space = load_space(path)
    error = space.locate(space.cells[0], SettingError("examples", "too many."))
    assert str(error) == f"{path}:4: problems.permuted_mnist.examples: too many."


@pytest.mark.parametrize("text", DOCUMENTED, ids=range(len(DOCUMENTED)))
def test_documented_spaces_survive_both_stored_forms(load, text):
    space = load(text, "tune_fraction=0.3", "prune=true")
    assert Space.from_json(json.loads(json.dumps(space.to_json()))) == space
    assert load(space.to_yaml()) == space
