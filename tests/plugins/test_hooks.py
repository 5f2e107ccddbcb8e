"""The manual's optimizer, gradient rule and metric, as they stand and with one mistake put in."""

import ast

import pytest

import plasticity_sweep
from plasticity_sweep import cli, load_results, run_sweep
from plasticity_sweep.errors import InputError
from plasticity_sweep.plugins.checks import Checks
from plasticity_sweep.plugins.loading import activate, load_plugins
from plasticity_sweep.plugins.subjects import subjects_for
from plasticity_sweep.registry import find_algorithm, find_optimizer
from tests.plugins.examples import EXAMPLES, edit


def checks_of(path):
    (component,) = load_plugins([path])[-1].components()
    return Checks(subjects_for(component, {}, path.parent)[0])


def test_the_examples_import_only_exported_names():
    for name in (name for name in EXAMPLES if name.endswith(".py")):
        for node in ast.walk(ast.parse(EXAMPLES[name])):
            if isinstance(node, ast.ImportFrom) and "plasticity_sweep" in node.module:
                assert node.module == "plasticity_sweep"
                assert {each.name for each in node.names} <= {
                    *plasticity_sweep.__all__,
                    "randomness",
                }


@pytest.mark.parametrize("file", ["lion.py", "starved.py", "travel.py"])
def test_the_examples_pass_the_checks(folder, file):
    checks = checks_of(folder / file)
    faults = {title: check() for title, check in checks.by_title().items()}
    assert faults == dict.fromkeys(faults)
    assert checks.has_an_effect()


def test_together_they_are_swept_and_selected_by_the_new_metric(folder):
    run_sweep(folder / "hooks.yaml", out=folder / "results", in_process=True)
    results = load_results(folder / "results")
    # Lion moves each of the 249 weights by its rate, unless a gradient is exactly 0.
    most = 4 * 1e-4 * 249**0.5
    assert results.curves["path_length"].between(most / 2, most * 1.001).all()
    assert results.curves["resets"].sum() > 0
    assert "final_path_length" in set(results.summary["metric"])


MOMENTS = "pack.new_moments()"
OWN_STATE = "{name: 0 * values for name, values in pack.parameters.items()}"
PENALTY = "def weight_penalty(self, parameters):\n        return {}\n\n    def report"


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        ("lion.py", MOMENTS, OWN_STATE, "which resets could not clear"),
        ("lion.py", "* direction", "* direction[0, 0].sum()", "must hold a tensor of shape"),
        ("lion.py", "lerp_(gradient,", "lerp_(gradient.mul_(2),", "`updates` changes the gradient"),
        ("lion.py", "updates = {}", "updates, self.n = {}, vars(self).get('n', 0) + 1", "resume"),
        ("starved.py", "reads_gradients = True", "pass", "says `reads_gradients = True`"),
        ("travel.py", ": self.distance}", ": self.distance.sum()}", "shape (runs,)"),
        ("travel.py", '"path_length": self', '"path": self', "no part reports it"),
        ("travel.py", '"path_length": self', '"loss": self', "a column 'loss' already"),
        ("travel.py", '"lower"', '"less"', "Choose from: higher, lower, neither"),
        (
            "travel.py",
            "        squares =",
            "        gradients['output.bias'] *= 2\n        squares =",
            "only `updates`",
        ),
        ("travel.py", "def report", PENALTY.format("self.distance"), "differentiable"),
        ("travel.py", "def report", PENALTY.format("parameters['output.bias'].sum()"), "(runs,)"),
    ],
)
def test_a_mistake_is_caught(folder, file, old, new, reason):
    edit(folder / file, old, new)
    checks = checks_of(folder / file)
    try:
        fault = checks.shapes() or checks.leaves_the_gradients_alone() or checks.resumable()
    except InputError as error:
        fault = str(error)
    assert reason in fault


def test_check_names_the_file_of_a_faulty_optimizer(folder, capsys):
    edit(folder / "lion.py", MOMENTS, OWN_STATE)
    assert cli.main(["check", str(folder / "lion.py")]) == 2
    assert f"FAILED  shapes\n          {folder / 'lion.py'}:" in capsys.readouterr().out


def test_a_plugin_may_take_the_name_of_a_later_built_in_only(folder):
    built_in = find_optimizer("muon")
    edit(folder / "lion.py", '"lion"', '"muon"')
    load_plugins([folder / "lion.py"])
    assert find_optimizer("muon").id_parts(find_optimizer("muon")()) != built_in().id_parts()
    activate([])
    assert find_optimizer("muon") is built_in
    edit(folder / "travel.py", '"travel"', '"snr"')
    with pytest.raises(InputError, match="'snr' is in use"):
        load_plugins([folder / "travel.py"])
    assert find_algorithm("snr").is_built_in()


def test_selecting_by_a_score_that_no_task_holds_out_is_refused_before_training(folder):
    space = {"plugins": [str(folder / "teachers.py")], "select_by": "final_test_loss"}
    space |= {"problems": {"teachers": {"tasks": 2, "examples": 32}}, "optimizers": ["sgd"]}
    space |= {"algorithms": {"l2": {"strength": [0.1, 1]}}, "seeds": {"tune": 1, "final": 1}}
    with pytest.raises(InputError, match="select_by: .*no `test_loss`.*`held_out`"):
        run_sweep(space, out=folder / "out", in_process=True, step="torch")

    late = "held_out=(inputs, targets[:, None].astype(np.float32)) if index else None"
    trained = "Task(inputs, targets[:, None].astype(np.float32)"
    edit(folder / "teachers.py", trained, f"{trained}, {late}")
    assert run_sweep(space, out=folder / "out", in_process=True, step="torch") == 0
    assert load_results(folder / "out").cells["status"].tolist() == ["complete"]
