"""Each finding, on a folder built to trigger it and on one built not to."""

import numpy as np
import pytest
from scipy import stats

from plasticity_sweep import analysis
from plasticity_sweep.contract import Metric

from .folders import MISSING, Stopped, build, cell, diverged, loss_only, wobble

GRID = {"x": [1, 2, 3]}


def bowl(seed, x, floor=0.2):
    return floor + 0.1 * abs(x - 2) * x + wobble(seed)


@pytest.fixture
def check(tmp_path):
    def run(name, *cells):
        return analysis.audit(build(tmp_path, *cells))[name]

    return run


def only(check):
    (finding,) = check.findings
    return finding


def test_a_sound_sweep_raises_nothing(tmp_path):
    cells = [
        cell(algorithm, lambda seed, x, f=floor: bowl(seed, x, f), GRID, problem=problem)
        for algorithm, floor in (("snr", 0.2), ("cbp", 0.25))
        for problem in ("first", "second")
    ]
    audit = analysis.audit(build(tmp_path, *cells))
    outcomes = {check.name: check.outcome for check in audit}
    assert outcomes.pop("held-out") == "not applicable"
    assert set(outcomes.values()) == {"clear"} and len(outcomes) == 10
    for name in ("edges", "ties", "gap", "stability", "early", "shared"):
        assert "tuning seeds" in audit[name].method


def test_nothing_applies_to_a_sweep_without_tuning(tmp_path):
    audit = analysis.audit(build(tmp_path, cell("a", tune_seeds=()), cell("b", tune_seeds=())))
    applying = [check.name for check in audit if check.outcome != "not applicable"]
    assert applying == ["runs", "seeds", "pooled"]


def test_an_unfinished_grid_leaves_the_answers_unknown(tmp_path):
    cells = [
        cell(name, lambda seed, x: MISSING if x == 3 else bowl(seed, x), GRID, problem=problem)
        for name in ("snr", "cbp")
        for problem in ("first", "second")
    ]
    outcomes = {check.name: check.outcome for check in analysis.audit(build(tmp_path, *cells))}
    assert (outcomes.pop("runs"), outcomes.pop("budgets")) == ("flagged", "clear")
    assert (outcomes.pop("pooled"), outcomes.pop("held-out")) == ("clear", "not applicable")
    assert set(outcomes.values()) == {"unknown"}


def test_runs_that_did_not_complete_are_counted(check):
    outcomes = {
        0: diverged(),
        1: Stopped("pruned", (9.0,)),
        2: Stopped("failed", error="Traceback\nMemoryError: full"),
        3: MISSING,
    }
    rule = lambda seed, x: outcomes.get(seed, 0.5) if x == 3 else 0.1 * x  # noqa: E731
    assert only(check("runs", cell("snr", rule, GRID))).message == (
        "1 tuning run diverged, 1 tuning run failed, 6 of 20 runs missing. "
        "Commonest error: MemoryError: full"
    )


@pytest.mark.parametrize(
    ("plan", "outcome"),
    [
        ({"grid": {"x": [1, 2, 3, 4]}}, "flagged"),
        ({"grid": GRID, "tune_tasks": 5}, "flagged"),
        ({"grid": GRID, "tune_seeds": (0, 1)}, "flagged"),
        ({"grid": {"x": {"low": 1, "high": 9}}, "points": [{"x": 2}], "trials": 3}, "clear"),
    ],
)
def test_budgets(check, plan, outcome):
    cells = cell("none"), cell("snr", bowl, GRID), cell("cbp", bowl, **plan)
    assert only(check("budgets", *cells)).outcome == outcome


def test_exact_pruning_is_no_flaw(check):
    rule = lambda seed, x: Stopped("pruned", (99.0,)) if x == 3 else bowl(seed, x)  # noqa: E731
    assert only(check("runs", cell("snr", rule, GRID))).outcome == "clear"


@pytest.mark.parametrize(
    ("mode", "words"), [("compiled", "compiled"), ("mixed", "partly compiled")]
)
def test_a_cell_that_pools_steps_or_devices_says_so(tmp_path, mode, words):
    def trained_by(seed):
        gpu = {"step": "torch", "device": f"cuda:{seed % 2}", "mode": mode}
        return gpu if seed in (100, 101) else {"step": "fused", "device": "cpu"}

    sweep = build(tmp_path, cell("snr"), trained_by=trained_by)
    finding = only(analysis.audit(sweep)["pooled"])
    assert finding.message == f"Final runs: 3 (fused, cpu) and 2 (torch, cuda, {words})."
    assert finding.outcome == "flagged" and "pool runs" in analysis.result_tables(sweep)[0].caption


def test_a_failed_run_pools_nothing(tmp_path):
    failing = cell("snr", lambda seed: Stopped("failed") if seed == 100 else 0.2)
    sweep = build(tmp_path, failing, trained_by=lambda s: {} if s == 100 else {"step": "fused"})
    assert only(analysis.audit(sweep)["pooled"]).outcome == "clear"
    assert "pool runs" not in analysis.result_tables(sweep)[0].caption


def test_too_few_seeds_are_told_how_many_would_do(check):
    gaps = np.array([0.03, 0.07])
    two = {"tune_seeds": (), "final_seeds": (100, 101)}
    cells = cell("snr", 0.2, **two), cell("cbp", lambda s: 0.2 + wobble(s) + gaps[s - 100], **two)
    finding = only(check("seeds", *cells))
    assert finding.outcome == "flagged" and finding.message.startswith("2 seeds cannot rank")

    def power(seeds):
        drawn = np.random.default_rng(0).normal(gaps.mean(), gaps.std(ddof=1), (20_000, seeds))
        return (stats.ttest_1samp(drawn, 0, axis=1).pvalue < 0.05).mean()

    needed = finding.values["seeds_needed"]
    assert power(needed - 1) < 0.8 < power(needed) and f"About {needed} would" in finding.message


@pytest.mark.parametrize(("noise", "outcome"), [(1, "clear"), (100, "flagged")])
def test_five_seeds_are_enough_unless_a_distant_rival_is_noisy(check, noise, outcome):
    cells = cell("snr", lambda seed: 0.3), cell("cbp", lambda seed: 0.35 + noise * wobble(seed))
    assert only(check("seeds", *cells)).outcome == outcome


def test_a_difference_that_no_number_of_seeds_would_show_is_not_promised_for_three(check):
    cells = cell("snr", lambda seed: 0.3), cell("cbp", lambda seed: 0.311 + 100 * wobble(seed))
    finding = only(check("seeds", *cells))
    assert "would do" not in finding.message and finding.values["seeds_needed"] is None


HELD_OUT = Metric("final_test_accuracy", "test_accuracy", 18, 20)


def test_the_audit_and_figures_follow_the_metric_that_selects(tmp_path):
    # The held-out score peaks at x=2, and the loss is lowest at x=1.
    def columns(loss):
        return {"accuracy": 1 - loss, "test_accuracy": 0.9 - (loss - 0.22) ** 2 * 10}

    rule = lambda seed, x: 0.1 * x + wobble(seed) - 0.05 * (seed >= 100)  # noqa: E731
    sweep = build(tmp_path, cell("snr", rule, GRID, columns=columns, select_by=HELD_OUT))
    assert sweep.cells[0].hyperparameters == {"x": 2}
    audit = analysis.audit(sweep)
    assert (audit["held-out"].outcome, audit["stability"].outcome) == ("flagged", "clear")
    gap = only(audit["gap"])
    assert gap.outcome == "flagged" and gap.values["gap"] == pytest.approx(-0.045)
    assert "Selection reads held-out data" in sweep.notices[0]
    assert "Selection read held-out data" in analysis.result_tables(sweep)[0].caption
    (axes,) = analysis.sensitivity_charts(sweep)[0].figure().axes
    assert axes.get_ylabel() == "Final held-out accuracy"
    assert axes.lines[0].get_ydata() == pytest.approx([0.756, 0.896, 0.836], abs=1e-3)


def test_a_selecting_metric_that_no_run_has_is_named(check):
    finding = only(check("runs", cell("snr", bowl, GRID, select_by=HELD_OUT)))
    assert "No tuning run has a value of final held-out accuracy" in finding.message


def test_an_exact_tie_is_flagged(check):
    finding = only(check("ties", cell("snr", lambda seed, x: bowl(seed, min(x, 2)), GRID)))
    assert finding.outcome == "flagged"
    assert finding.message == "2 of 3 configurations tie with another. The winner's tie: x=2; x=3."


@pytest.mark.parametrize(
    "rule",
    [
        lambda seed, x: 0.5 + x * 1e-12,
        lambda seed, x: 0.5 + x * wobble(seed),
        lambda seed, x: diverged() if x > 1 else 0.5,
        lambda seed, x: Stopped("pruned", (99.0,)) if x > 1 else 0.5,
    ],
    ids=["nearly equal", "equal means", "both diverged", "both pruned"],
)
def test_what_is_no_tie(check, rule):
    assert only(check("ties", cell("snr", rule, GRID))).outcome == "clear"


@pytest.mark.parametrize(
    ("gap", "outcome"), [(0.05, "flagged"), (0.001, "clear"), (-0.05, "clear")]
)
def test_gap_between_tuning_and_final_seeds(check, gap, outcome):
    rule = lambda seed, x: bowl(seed, x) + gap * (seed >= 100)  # noqa: E731
    finding = only(check("gap", cell("snr", rule, GRID)))
    tuned = np.array([bowl(seed, 2) for seed in range(5)])
    assert finding.outcome == outcome
    assert finding.values["gap"] == pytest.approx(gap)
    expected = stats.ttest_ind(tuned + gap, tuned, equal_var=False).pvalue
    assert finding.values["p"] == pytest.approx(expected)


def test_the_gap_is_over_the_tasks_that_were_tuned_on(check):
    rule = lambda seed, x: bowl(seed, x) + np.linspace(0, 0.5, 20)  # noqa: E731
    finding = only(check("gap", cell("snr", rule, GRID, tune_tasks=4)))
    assert finding.outcome == "clear"
    assert finding.values["gap"] == pytest.approx(0)


def test_a_winner_that_diverges_on_a_final_seed_is_flagged(check):
    rule = lambda seed, x: diverged() if seed == 100 else bowl(seed, x)  # noqa: E731
    assert only(check("gap", cell("snr", rule, GRID))).outcome == "flagged"


def test_a_winner_that_rests_on_one_lucky_seed(check):
    def rule(seed, x):
        return 0.5 if x == 1 else diverged() if x == 3 else 0.0 if seed == 0 else 0.51

    finding = only(check("stability", cell("snr", rule, GRID)))
    assert finding.outcome == "flagged"
    assert finding.values["share_at_least"] == pytest.approx(1 - 0.8**5)


def test_a_winner_that_holds_by_a_tie_says_so(check):
    finding = only(check("stability", cell("snr", 0.5, GRID)))
    assert finding.message == "x=1 holds in 100% of resamples. It ties exactly with 2 rivals."


def test_pruned_rivals_only_bound_a_winners_stability(check):
    def rule(seed, x):
        return 0.5 if x == 1 else Stopped("pruned", (60.0 if seed == 0 else 0.0,))

    finding = only(check("stability", cell("snr", rule, GRID)))
    assert finding.outcome == "unknown"
    assert "67% to 100%" in finding.message


def fast_start(later):
    """x=1 is best on the first two tasks, and then has this loss; x=2 holds 0.2."""
    return lambda seed, x: [0.1] * 2 + [later] * 18 if x == 1 else 0.2


def test_early_tuning_that_overturns_the_ranking(check):
    finding = only(check("early", cell("none", 0.3), cell("snr", fast_start(0.6), {"x": [1, 2]})))
    assert finding.outcome == "flagged"
    assert finding.message == (
        "By final accuracy, (SNR > No Intv.) becomes (No Intv. > SNR). Other choices: SNR x=1."
    )


def test_early_tuning_that_changes_the_choice_but_not_the_ranking(check):
    finding = only(check("early", cell("none", 0.3), cell("snr", fast_start(0.25), {"x": [1, 2]})))
    assert finding.outcome == "clear"
    assert "SNR x=1" in finding.message


@pytest.mark.parametrize(
    ("first", "outcome", "words"),
    [
        (diverged(after=5), "flagged", "SNR (diverges)"),
        (diverged(after=1), "clear", "No choice changes"),
        (Stopped("pruned", (0.1, 0.1, 9.0)), "unknown", "was pruned"),
        (Stopped("pruned", (9.0,)), "clear", "No choice changes"),
    ],
)
def test_early_tuning_with_runs_that_stopped(check, first, outcome, words):
    snr = cell("snr", lambda seed, x: first if x == 1 else 0.2, {"x": [1, 2]})
    finding = only(check("early", cell("none", 0.3), snr))
    assert finding.outcome == outcome
    assert words in finding.message


def test_short_tuning_runs_are_ranked_by_their_loss(check):
    short = {"tune_tasks": 10, "columns": loss_only}
    cells = cell("none", 0.3, **short), cell("snr", fast_start(0.6), {"x": [1, 2]}, **short)
    assert only(check("early", *cells)).message.startswith("By mean loss, (SNR > No Intv.)")


def test_tuning_that_was_early_already_is_not_asked_about(check):
    cells = cell("none", tune_tasks=2), cell("snr", bowl, GRID, tune_tasks=2)
    assert check("early", *cells).outcome == "not applicable"


def three_problems(*losses):
    for problem, by_x in zip("abc", losses, strict=True):
        yield cell("none", 0.3, problem=problem)
        yield cell("snr", lambda seed, x, by_x=by_x: by_x[x - 1], GRID, problem=problem)


def test_a_shared_setting_that_overturns_one_ranking(check):
    # By mean rank x=1 is shared, though x=3 has the lowest mean loss.
    cells = three_problems((0.1, 0.25, 0.2), (0.1, 0.25, 0.2), (0.8, 0.9, 0.1))
    findings = check("shared", *cells).findings
    assert [finding.outcome for finding in findings] == ["clear", "clear", "flagged"]
    assert findings[2].values["new_ranking"] == "No Intv. > SNR"


def test_a_shared_setting_cannot_be_chosen_among_pruned_ones(check):
    cells = three_problems((0.1, 0.2, 0.3), (0.1, 0.2, 0.3), (0.1, 0.2, Stopped("pruned", (9.0,))))
    assert check("shared", *cells).outcome == "unknown"


def test_grids_with_nothing_in_common_share_no_setting(check):
    cells = [cell("none", problem="a"), cell("snr", bowl, GRID, problem="a")]
    cells += [cell("none", problem="b"), cell("snr", bowl, {"x": [7, 8]}, problem="b")]
    assert check("shared", *cells).outcome == "not applicable"
