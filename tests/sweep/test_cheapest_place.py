"""Where the plan puts the paper's cells, on fleets that are only described."""

from dataclasses import replace

import pytest

from plasticity_sweep import InputError
from plasticity_sweep.contract import Execution, Run
from plasticity_sweep.gpu_check.cases import generated, runs_of
from plasticity_sweep.gpu_costs import pack_bytes
from plasticity_sweep.registry import find, find_algorithm
from plasticity_sweep.space import load_space
from plasticity_sweep.sweep import first_gpu
from plasticity_sweep.sweep.display import show_plan
from plasticity_sweep.sweep.hardware import NodeType, Placement, choose_hardware
from plasticity_sweep.sweep.options import Options
from plasticity_sweep.sweep.packs import Report
from plasticity_sweep.sweep.placement import Demand, execution_on, forecast, load_of, place
from plasticity_sweep.sweep.plan import make_plan
from plasticity_sweep.sweep.scheduler import Scheduler
from tests.sweep.harness import begun, sweep_of, write_space

HEAD = NodeType("head", 0, dollars_per_hour=0.126)
G5 = NodeType("g5", 4, 1, 8, "A10G", 24 * 10**9, dollars_per_hour=1.006)
C7 = NodeType("c7", 16, 0, 8, dollars_per_hour=0.821)


def demand(problem, runs, tasks=None, algorithm="snr", cell=None):
    problem = find("problem", problem)()
    kinds = [Run(problem.adapt(find_algorithm(algorithm)()), 0)]
    return Demand(problem, "adam", kinds, runs, tasks or problem.tasks, 5, cell or object())


def placed(demands, nodes=(HEAD, G5), **options):
    return place(demands, choose_hardware(nodes, Options(**options)))


def expected(demands, nodes=(HEAD, G5), **options):
    hardware = choose_hardware(nodes, Options(**options))
    pairs = zip(demands, place(demands, hardware), strict=True)
    return forecast(demands, [load_of(*pair, hardware) for pair in pairs], hardware)


def mixture():
    small = [demand("permuted_mnist", 5) for _ in range(8)]
    return [demand("continual_imagenet_vit", 25), *small]


def test_transformers_are_compiled_on_gpus_while_small_packs_use_the_idle_cores():
    vit, *small = placed(mixture())
    assert vit.gpus == 1 and vit.execution.compile
    assert [str(each) for each in small] == ["core"] * 8
    assert expected(mixture()).dollars < expected(mixture(), gpus_per_pack=1).dollars


def test_a_pack_is_compiled_only_if_it_is_long_enough():
    short, long = (demand("permuted_mnist", 5, tasks) for tasks in (3, 2400))
    assert [execution_on("cuda", each).compile for each in (short, long)] == [False, True]
    assert not execution_on("cpu", long).compile
    assert [each.execution.compile for each in placed([short, long], gpus_per_pack=1)] == [
        False,
        True,
    ]


def test_packs_that_leave_a_gpu_mostly_idle_share_it():
    small = [demand("permuted_mnist", 5, 100) for _ in range(200)]
    shares = {each.gpus for each in placed(small, [G5], compile=False, step="torch")} - {0}
    assert shares and max(shares) < 1
    one_core = [replace(G5, cpus=1)]
    assert {each.gpus for each in placed(small, one_core, compile=False, step="torch")} <= {0, 1}


@pytest.mark.parametrize("options", [{}, {"gpus_per_pack": 1}, {"compile": True}])
def test_numpy_studies_never_reserve_a_gpu(options):
    studies = [
        Demand(cell.problem, None, [cell.extremes()[0].run(0)], 100, cell.problem.tasks)
        for cell in load_space("single_neuron").cells
    ]
    assert {(each.gpus, each.execution.compile) for each in placed(studies, **options)} == {
        (0, False)
    }


def test_cpu_nodes_take_what_is_cheaper_there_and_no_more():
    mlps = [demand("permuted_mnist", 35) for _ in range(16)]
    demands = [demand("continual_imagenet_vit", 25), *mlps]
    vit, *rest = placed(demands, [HEAD, G5, replace(C7, count=500)])
    assert vit.gpus and sum(not each.gpus for each in rest) == 16
    assert expected(mlps, [HEAD, G5, C7]).dollars == pytest.approx(
        expected(mlps, [HEAD, C7]).dollars
    )


@pytest.mark.parametrize(
    ("options", "share", "compiled"),
    [
        ({"gpus_per_pack": 0.5, "compile": False}, 0.5, False),
        ({"gpus_per_pack": 1, "compile": True}, 1, True),
        ({"gpus_per_pack": 0}, 0, False),
        ({"gpus_per_pack": 0, "compile": True}, 0, True),
    ],
)
def test_flags_force_the_place_and_the_mode(options, share, compiled):
    found = {(each.gpus, each.execution.compile) for each in placed(mixture(), **options)}
    assert found == {(share, compiled)}


def test_packs_fit_the_smallest_gpu_that_may_come():
    wide = demand("permuted_mnist", 512, tasks=2)
    small = replace(G5, count=0, gpu_bytes=2 * 10**9)
    (large,), (fitted,) = (placed([wide], nodes, gpus_per_pack=1) for nodes in ([G5], [G5, small]))
    (workload,) = wide.workloads(fitted.execution)
    assert workload.bytes_per_seed > 10_000 * 784 * 4
    assert pack_bytes(workload, fitted.pack_size, 5) <= 0.7 * small.gpu_bytes
    assert fitted.pack_size < large.pack_size


def toy_sweep(tmp_path, **options):
    toy = {"step": ["numpy", "torch"], "pack_size": 2}
    return sweep_of(write_space(tmp_path, toy=toy), tmp_path / "out", ["knob"], **options)


def test_gpus_are_filled_first_and_each_of_their_packs_keeps_a_core(tmp_path):
    sweep = toy_sweep(tmp_path)
    hardware = choose_hardware([replace(G5, count=2)], sweep.options)
    scheduler = Scheduler(begun(sweep), hardware, print)
    started = list(iter(scheduler.next_pack, None))
    assert [pack.placement.gpus for pack in started] == [1, 1, 0, 0, 0, 0, 0, 0]
    scheduler.report(started[0], Report("error", error="Its node died."))
    assert list(iter(scheduler.next_pack, None)) == [started[0]]


def test_a_pack_that_outgrows_its_share_gets_a_whole_gpu_before_it_is_split(tmp_path):
    space = write_space(tmp_path, toy={"step": "torch"})
    sweep = sweep_of(space, tmp_path / "out", ["knob"])
    state = begun(sweep)
    run_ids = tuple(state.chosen[0].needed)
    state.store.save_packs([run_ids], Placement(Execution("cuda"), 0.25, 12).to_json())
    scheduler = Scheduler(state, choose_hardware([G5], sweep.options), print)
    tried = []
    for _ in range(3):
        pack = scheduler.next_pack()
        tried.append((pack.size, pack.placement.gpus))
        scheduler.report(pack, Report("out_of_memory", error="full"))
    assert tried == [(12, 0.25), (12, 1), (6, 1)]


@pytest.mark.parametrize("batch_size", [1, 16])
def test_the_memory_estimate_covers_snrs_histogram_and_its_copies(batch_size):
    problem = generated("permuted_mnist", {"batch_size": batch_size, "examples": 32})
    runs, execution = runs_of("snr", 1), Execution("cpu", "torch")
    held = problem.trainer(runs, "adam", None, execution).state.tensors().values()
    estimate = problem.workload(runs[0].algorithm, "adam", execution).bytes_per_run
    assert 3 < estimate / sum(each.nbytes for each in held) < 8


def test_a_relaunch_keeps_the_placements_unless_a_flag_says_otherwise(tmp_path):
    def sizes(gpu_bytes, **options):
        sweep = toy_sweep(tmp_path, **options)
        hardware = choose_hardware([replace(G5, gpu_bytes=gpu_bytes)], sweep.options)
        packs = Scheduler(begun(sweep), hardware, print).queued()
        return {
            (pack.size, pack.placement.gpus) for pack in packs if pack.cell.problem.step == "torch"
        }

    assert sizes(2000) == sizes(3000) == {(1, 1)}
    assert {gpus for _, gpus in sizes(3000, gpus_per_pack=0)} == {0}


def test_a_pack_of_the_first_release_gets_its_whole_gpu_back(tmp_path):
    sweep = sweep_of(write_space(tmp_path, range(9), {"step": "torch"}), tmp_path / "out", ["knob"])
    state = begun(sweep)
    run_ids = tuple(state.chosen[0].needed)
    state.store.save_packs([run_ids])
    (pack,) = Scheduler(state, choose_hardware([G5], sweep.options), print).queued()
    assert (pack.run_ids, pack.placement.gpus) == (run_ids, 1)


def test_the_plan_gives_hours_and_dollars_and_what_bfloat16_would_save(tmp_path, capsys):
    space = tmp_path / "vit.yaml"
    space.write_text(
        "problems: {random_label_mnist: {width: 4096, batch_size: 600, data: mnist_sample}}\n"
        "algorithms: {none: {}}"
    )
    plan = make_plan(sweep_of(space, tmp_path / "out"), [HEAD, G5])
    show_plan(plan)
    shown = capsys.readouterr().out
    gpu_hours = plan.forecast.gpu_seconds / 3600
    assert (
        G5.dollars_per_hour * gpu_hours
        < plan.forecast.dollars
        < 1.1 * G5.dollars_per_hour * gpu_hours
    )
    assert f"Estimated cost: ${plan.forecast.dollars:.2f} at on-demand prices" in shown
    assert "GPU times are calculated, not measured" in shown
    assert "problems.random_label_mnist.precision=bfloat16 would save" in shown


def test_a_first_gpu_that_fails_its_check_ends_the_launch():
    hardware = choose_hardware([G5], Options())
    report = first_gpu.GpuReport("NVIDIA L4", 20 * 10**9, None)
    found = first_gpu.as_found(hardware, report)
    assert (found.gpu_name, found.gpu_bytes) == ("NVIDIA L4", 20 * 10**9)
    with pytest.raises(InputError, match=r"NVIDIA L4.*nothing was trained: it adds up wrongly"):
        first_gpu.as_found(hardware, replace(report, fault="it adds up wrongly"))
