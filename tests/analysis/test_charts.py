import numpy as np
import pytest
from scipy import stats

from plasticity_sweep import InputError, NetworkAlgorithm, analysis
from plasticity_sweep.analysis import charts, gallery
from plasticity_sweep.contract import Metric
from plasticity_sweep.registry import registered

from .folders import FINAL_SEEDS, MISSING, Stopped, build, cell, diverged, loss_only


def marks(axes):
    """The positions of each kind of mark."""
    return {line.get_gid(): line.get_xydata().tolist() for line in axes.lines if line.get_gid()}


def test_figure_1_draws_the_final_seeds_mean_in_its_t_interval(tmp_path):
    def loss(seed):
        return np.random.default_rng(seed).uniform(0.4, 0.5, 20)

    (chart,) = analysis.figure1_charts(build(tmp_path, cell("snr", loss)))
    figure = chart.figure()
    upper, lower = figure.axes
    assert (upper.get_ylabel(), lower.get_ylabel()) == ("Accuracy", "Dead units (share)")
    accuracy = 1 - np.array([loss(seed) for seed in FINAL_SEEDS])
    assert upper.lines[0].get_ydata() == pytest.approx(accuracy.mean(axis=0))
    outline = upper.collections[0].get_paths()[0].vertices
    at_task_3 = outline[outline[:, 0] == 3, 1]
    assert sorted(at_task_3) == pytest.approx(
        stats.ttest_1samp(accuracy[:, 2], 0).confidence_interval()
    )
    assert figure.legends[0].get_title().get_text() == "Mean and 95% t interval of 5 seeds"


def test_long_curves_are_drawn_in_blocks_and_say_so(tmp_path):
    rising = cell(loss=lambda seed: np.arange(301.0), tasks=301, tune_seeds=())
    sweep = build(tmp_path, rising)
    chart = analysis.curve_chart(sweep, sweep.groups[0], "loss")
    points = chart.figure().axes[0].lines[0].get_xydata()
    assert points[[0, 1, -1]].tolist() == [[2, 1], [5, 4], [301, 300]]
    assert "in blocks of 3 tasks" in chart.caption
    with pytest.raises(InputError, match="Did you mean 'accuracy'"):
        analysis.curve_chart(sweep, sweep.groups[0], "acuracy")


def test_a_cell_without_all_its_seeds_is_named_and_not_drawn(tmp_path):
    sweep = build(
        tmp_path,
        cell("none"),
        cell("snr", lambda seed: diverged() if seed == 100 else 0.1),
        cell("cbp", lambda seed: MISSING if seed == 100 else 0.1),
    )
    figure = analysis.learning_charts(sweep)[0].figure()
    assert [line.get_color() for line in figure.axes[0].lines] == [sweep.looks["none"].color]
    legend = [text.get_text() for text in figure.legends[0].texts]
    assert legend == ["No Intv.", "SNR (1/5 diverged)", "CBP (incomplete)"]


@pytest.mark.filterwarnings("error")
def test_a_column_that_some_seed_lacks_throughout_draws_without_a_warning(tmp_path):
    def columns(loss):
        return {"effective_rank": np.where(loss > 0.5, np.nan, loss)}

    sweep = build(tmp_path, cell(columns=columns), cell("snr", lambda seed: diverged()))
    assert analysis.diagnostic_charts(sweep)[0].render("png")


def test_scores_are_drawn_against_each_setting_that_varies(tmp_path):
    cells = [
        cell(name, loss, problem_settings={"width": width, "depth": depth}, tune_seeds=())
        for name, floor in (("none", 0.3), ("snr", 0.1))
        for width in (400, 25, 100)
        for depth in (1, 2)
        for loss in [floor + 1 / width + depth / 100]
    ]
    sweep = build(tmp_path, *cells)
    assert [chart.name for chart in analysis.axis_charts(sweep)] == [
        "axis-permuted-mnist-depth",
        "axis-permuted-mnist-width",
    ]
    _, deep = analysis.axis_chart(sweep, "permuted_mnist", "width").figure().axes
    assert (deep.get_title(), deep.get_xscale()) == ("SGD, depth=2", "log")
    snr = deep.containers[1].lines[0]
    assert list(snr.get_xdata()) == [25, 100, 400]
    assert list(snr.get_ydata()) == pytest.approx([0.84, 0.87, 0.8775])
    with pytest.raises(InputError, match="Did you mean 'width'"):
        analysis.axis_chart(sweep, "permuted_mnist", "widht")


def test_every_algorithm_has_one_colour_of_its_own():
    built_in = [
        name
        for name, kind in registered("algorithm").items()
        if kind.is_built_in() and issubclass(kind, NetworkAlgorithm)
    ]
    algorithms = ["mine", *built_in, "yours"]
    looks = charts.looks(algorithms)
    assert len({looks[name].color for name in algorithms}) == len(set(algorithms))
    assert all(looks[name] == charts.looks([name])[name] for name in built_in)


def test_a_problem_without_accuracy_gets_figures_of_what_it_has(tmp_path):
    study = {"optimizer": None, "metrics": (Metric("error", "loss", 0, 20),), "columns": loss_only}
    falling = cell("tron", lambda seed: np.logspace(0, -12, 20), problem="gate", **study)
    ((chart,),) = gallery.all_charts(build(tmp_path, falling)).values()
    (axes,) = chart.figure().axes
    assert (axes.get_ylabel(), axes.get_yscale()) == ("Loss", "log")


def test_a_single_neuron_studys_own_figures_replace_its_curves(tmp_path):
    settings = {"activation": "relu", "noise": 0.1, "steps": 10}
    study = cell("glm_tron", problem="noisy_gate", problem_settings=settings, optimizer=None)
    ((title, (chart,)),) = gallery.all_charts(build(tmp_path, study)).items()
    assert (title, chart.name) == ("Single-neuron studies", "neuron-glm-tron")


def test_sensitivity_to_one_hyperparameter_marks_what_has_no_loss(tmp_path):
    outcomes = {1: diverged(), 2: 0.3, 3: 0.2, 4: Stopped("pruned", (9.0,))}
    sweep = build(tmp_path, cell("snr", lambda seed, x: outcomes[x], {"x": [1, 2, 3, 4]}))
    (axes,) = analysis.sensitivity_charts(sweep)[0].figure().axes
    assert axes.lines[0].get_ydata() == pytest.approx([np.nan, 0.3, 0.2, np.nan], nan_ok=True)
    found = marks(axes)
    assert [found[state][0][0] for state in ("diverged", "selected", "pruned")] == [0, 2, 3]


def test_sensitivity_shows_the_whole_of_each_interval(tmp_path):
    sweep = build(tmp_path, cell("snr", lambda seed, x: 1 + x / 1000 + seed / 10, {"x": [1, 2]}))
    (axes,) = analysis.sensitivity_charts(sweep)[0].figure().axes
    low, high = stats.ttest_1samp(1.001 + np.arange(5) / 10, 0).confidence_interval()
    assert axes.collections[0].get_segments()[0][:, 1] == pytest.approx([low, high])
    assert axes.get_ylim()[0] < low and high < axes.get_ylim()[1]


def test_a_null_in_a_grid_keeps_its_place(tmp_path):
    points = [{"window": 16}, {"window": 2}]
    sweep = build(
        tmp_path, cell("snr", lambda seed, window: 1 / window, {"window": [None, 2]}, points)
    )
    (axes,) = analysis.sensitivity_charts(sweep)[0].figure().axes
    assert marks(axes)["selected"] == [[0, 1 / 16]]


def test_sensitivity_to_two_is_a_heat_map(tmp_path):
    def rule(seed, a, b):
        return {(1, 30): diverged(), (2, 30): MISSING}.get((a, b), a + b / 100)

    sweep = build(tmp_path, cell("redo", rule, {"a": [1, 2], "b": [10, 20, 30]}))
    axes = analysis.sensitivity_charts(sweep)[0].figure().axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")
    assert axes.collections[0].get_array().tolist() == [[1.1, 2.1], [1.2, 2.2], [None, None]]
    assert marks(axes) == {"diverged": [[0, 2]], "incomplete": [[1, 2]]}


def test_sensitivity_to_a_search_or_to_three_axes_has_a_panel_for_each(tmp_path):
    search = {"x": {"low": 1e-4, "high": 1.0, "log": True}, "y": ["a", "b"]}
    points = [{"x": 0.01, "y": "a"}, {"x": 0.3, "y": "b"}, {"x": 0.002, "y": "a"}]
    cube = dict.fromkeys("abc", [1, 2])
    sweep = build(
        tmp_path,
        cell("snr", lambda seed, x, y: x, search, points, trials=3),
        cell("cbp", lambda seed, a, b, c: a + 2 * b + 4 * c, cube, tune_seeds=(0,)),
    )
    panels = analysis.sensitivity_charts(sweep)[0].figure().axes
    assert [axes.get_xlabel() for axes in panels] == ["x", "y", "a", "b", "c"]
    assert panels[0].get_xscale() == "log"
    assert marks(panels[0])["selected"] == [[0.002, 0.002]]
    assert list(panels[4].lines[0].get_ydata()) == [7, 11]
