"""The step that GPUs take: traced and compiled here, and run where there is a GPU."""

import numpy as np
import pytest
import torch

from plasticity_sweep.contract import Execution, Run
from plasticity_sweep.engine.algorithm import NetworkAlgorithm
from plasticity_sweep.engine.frozen_values import frozen_values
from plasticity_sweep.engine.parts import Part, state_kept_in_place
from plasticity_sweep.engine.tracing import HostSynchronisation, trace_step
from plasticity_sweep.registry import registered
from tests.compiling import compiler  # noqa: F401
from tests.engine.toys import SIZES, eager, toy, trainer

ON_EVERY_MODEL = ("snr", "cbp", "redo", "shrink_perturb", "spectral", "layer_norm", "l2_attention")
PAIRS = [
    (model, name)
    for model in SIZES
    for name, algorithm in registered("algorithm").items()
    if issubclass(algorithm, NetworkAlgorithm)
    and not algorithm.source_hash
    and ("attention" not in name or "feed_forward" in SIZES[model])
    and (model == "mlp" or name in ON_EVERY_MODEL)
]


def optimizer_for(algorithm, usual="adam"):
    return next(iter(eager(algorithm).optimizers), usual)


@pytest.mark.parametrize(("model", "algorithm"), PAIRS)
def test_the_whole_step_traces_without_values(model, algorithm):
    runs = [Run(eager(algorithm), seed) for seed in (0, 1)]
    optimizer = optimizer_for(algorithm, "sgd" if model == "vit" else "adam")
    graph = trace_step(toy(model, depth=1), runs, optimizer, None).learn.graph
    operations = {str(node.target) for node in graph.nodes}
    assert "aten._log_softmax_backward_data.default" in operations or model == "decoder"
    assert operations & {"aten.addcdiv_.default", "aten.addcmul_.default", "aten.add_.Tensor"}
    assert not any("embedding_dense_backward" in name for name in operations), "it adds atomically"


@pytest.mark.parametrize(
    "offence",
    [
        lambda values: values.sum().item(),
        lambda values: bool(values.any()),
        lambda values: values[values > 0],
        lambda values: values.nonzero(),
        lambda values: values.cpu(),
        lambda values: values + torch.ones(values.shape).to(values.device),
    ],
)
def test_tracing_finds_a_step_that_needs_the_host(offence):
    class Offender(Part):
        def after_step(self, activities):
            offence(activities[0].values)

    class Offending(NetworkAlgorithm):
        name = "offending"

        def parts(self, pack):
            return [Offender()]

    with pytest.raises(HostSynchronisation):
        trace_step(toy(), [Run(Offending(), 0)], "sgd", None)


def assert_matches_eager_cpu(problem, algorithm, optimizer="adam", **execution):
    """Over a task change, resets and a resume, which must be exact."""
    eager_cpu = trainer(problem, algorithm, optimizer=optimizer)
    unbroken, resumed = (
        trainer(problem, algorithm, optimizer=optimizer, **execution) for _ in range(2)
    )
    rows = [(eager_cpu.train_task(), unbroken.train_task())]
    resumed.load_state_dict(unbroken.state_dict())
    for _ in range(2):
        rows.append((eager_cpu.train_task(), unbroken.train_task()))
        np.testing.assert_equal(resumed.train_task(), rows[-1][1])
    for expected, found in rows:
        for column in ("loss", "resets", "weight_norm"):
            np.testing.assert_allclose(found[column], expected[column], atol=1e-8)
    for name, values in unbroken.pack.parameters.items():
        torch.testing.assert_close(values.cpu(), eager_cpu.pack.parameters[name], atol=1e-8, rtol=0)
    assert unbroken.mode == resumed.mode == ("compiled" if execution.get("compile") else "eager")
    resets = sum(found["resets"].sum() for _, found in rows)
    assert resets or not eager(algorithm).needs_units


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize(
    ("model", "algorithm", "optimizer"),
    [
        ("mlp", "snr", "adam"),
        ("mlp", "spectral", "sgd"),
        ("cnn", "cbp", "sgd"),
        ("vit", "snr", "sgd"),
        ("decoder", "snr_l2_attention", "sgd"),
    ],
)
def test_the_compiled_step_matches_the_eager_one(model, algorithm, optimizer):
    more = {"dropout": 0.3} if model == "mlp" else {}
    problem = toy(model, depth=1, precision="float64", **more)
    assert_matches_eager_cpu(problem, algorithm, optimizer, compile=True)


@pytest.mark.parametrize(("model", "algorithm"), PAIRS)
def test_no_built_in_changes_what_a_graph_would_freeze(model, algorithm):
    packed = trainer(toy(model), algorithm, optimizer=optimizer_for(algorithm), static=True)
    before = frozen_values(packed.state.stateful)
    with state_kept_in_place(packed.state.stateful):
        packed.train_task()
        packed.train_task()
    assert frozen_values(packed.state.stateful) == before


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "algorithm"), PAIRS)
def test_a_gpu_matches_the_cpu(model, algorithm):
    assert_matches_eager_cpu(
        toy(model, precision="float64"), algorithm, optimizer_for(algorithm), device="cuda"
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("model", "algorithm"), PAIRS)
def test_a_gpu_never_waits_inside_a_task(model, algorithm):
    packed = trainer(toy(model), algorithm, optimizer=optimizer_for(algorithm), device="cuda")
    packed.train_task()
    packed.start_task()
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.no_grad():
            packed.backend.train(0, packed.state.recipe.batching.steps, np.ones(2, bool))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert packed.state.totals.isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize("model", SIZES)
def test_a_cuda_graph_spans_a_task_change_a_reset_and_a_resume(model):
    problem = toy(model, depth=1, precision="float64")
    assert_matches_eager_cpu(problem, "snr", device="cuda", compile=True)


def test_gpu_packs_hold_hundreds_of_runs():
    assert toy().workload(eager("snr"), "adam", Execution("cuda")).best_pack_size >= 200
