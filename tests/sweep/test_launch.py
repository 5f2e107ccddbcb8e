"""The command up to the start of Ray, in whose place the packs train in this process."""

import io
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from plasticity_sweep import InputError, cli, load_results, run_sweep
from plasticity_sweep.data import Availability, DataRequest
from plasticity_sweep.sweep import driver, local_ray, request
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.sweep.running import run_packs, train_in_process
from tests.sweep.harness import sweep_of, write_space

NO_IMAGES = {"toy": {"data": [None, "imagenet32:imagenet32"]}}


@pytest.fixture(autouse=True)
def ray_starts(monkeypatch):
    starts = []

    @contextmanager
    def private_ray(node, dashboard):
        starts.append(node)
        yield None

    def run_plan(plan, stop, callbacks):
        return run_packs(plan.state, plan.hardware, stop, train_in_process)

    monkeypatch.setattr(local_ray, "private_ray", private_ray)
    monkeypatch.setattr(driver, "run_plan", run_plan)
    return starts


@pytest.fixture
def launch(capsys):
    def run(*arguments):
        status = cli.main(["launch", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def answer(monkeypatch, text):
    terminal = io.StringIO(text)
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", terminal)


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path, launch, ray_starts):
    status, out, _ = launch("--space", write_space(tmp_path), "--dry-run", "seeds.final=4")
    assert status == 0
    assert "2 cells, 23 runs, 0 stored already, 23 to do" in out
    assert "Estimated time" in out
    assert not ray_starts
    assert not (tmp_path / "results").exists()


def test_a_dry_run_of_table3_plans_every_run_and_marks_missing_data(launch):
    status, out, _ = launch("--space", "table3", "--dry-run")
    assert status == 0
    assert "5,440 runs" in out
    assert "imagenet32 (MISSING)" in out


def test_a_finished_sweep_shows_its_table_without_starting_ray(tmp_path, launch, ray_starts):
    space = write_space(tmp_path, toy={"best": [2, 3]})
    assert launch("--space", space)[0] == 0
    status, out, _ = launch("--space", space)

    assert (status, len(ray_starts)) == (0, 1)
    assert "38 stored already, 0 to do" in out
    summary = load_results(tmp_path / "results/toys").summary.query("algorithm == 'knob'")
    (line,) = [line for line in out.splitlines() if "best=3" in line and "knob" in line]
    assert "level=3" in line
    assert "grid edge" in line
    assert f"{summary['mean'].iloc[1]:.3f} ± {summary['std'].iloc[1]:.3f}" in line


def test_a_filter_chooses_what_runs_and_what_decides_the_status(tmp_path, launch):
    status, out, _ = launch("--space", write_space(tmp_path), "--algorithms", "IDLE,")
    assert status == 0
    assert "1 cell, 5 runs" in out
    assert set(load_results("results/toys").runs["algorithm"]) == {"idle"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cpus", "0"], "--cpus: '0' is not allowed"),
        (["--step", "fuse"], "Did you mean 'fused'"),
        (["--step", "fused"], "toy/knob: the fused step cannot run"),
        (["--step", "fused", "--gpus-per-pack", "1"], "--step: the fused step runs on CPUs"),
        (["--gpus-per-pack", "2"], "--gpus-per-pack"),
        (["--checkpoint-seconds", "nan"], "--checkpoint-seconds"),
        (["--algorithms", "nob"], "Did you mean 'knob'"),
        (["--algorithms", ""], "--algorithms is empty"),
        (["--shard", "3/3"], "--shard: there is no part 3 of 3"),
        (["--shard=-1/3"], "Parts count from 0 to 2"),
        (["--shard", "1"], "Give I/N"),
        (["--shard", "0/0"], "Give I/N"),
        (["--shard", "0/2", "--cluster", "aws"], "--shard is for a launch on this machine"),
        (["--in-process", "--address", "http://127.0.0.1:1"], "--in-process is for a launch"),
        (["--out", "toys.yaml"], "is a file"),
        (["--out", "toys.yaml/below"], "is a file"),
        (["--out", ""], "--out is empty"),
        (["--out", "ftp://host/x"], "is not a place for results"),
        (["problems.toy.tasks=0"], "tasks"),
        (["problems.toy.data=imagenet32:imagenet32"], "ImageNet"),
    ],
)
def test_bad_input_gets_one_message_before_ray(tmp_path, launch, ray_starts, arguments, message):
    status, _, error = launch("--space", write_space(tmp_path), *arguments)
    assert status == 2
    assert error.startswith("error: ")
    assert message in error
    assert not ray_starts


def test_more_examples_than_the_data_holds_is_refused(launch):
    status, _, error = launch("--space", "quick", "problems.random_label_mnist.examples=5001")
    assert status == 2
    assert "examples" in error


def test_two_names_for_the_same_data_are_refused(launch, monkeypatch):
    prepare = request.prepare
    sample = DataRequest("mnist", "mnist_sample")
    monkeypatch.setattr(request, "availability", lambda *_: Availability("present", ""))
    monkeypatch.setattr(request, "prepare", lambda _, folder: prepare(sample, folder))
    twice = "problems.random_label_mnist.data=[mnist, mnist_sample]"
    status, _, error = launch("--space", "quick", twice)
    assert status == 2
    assert "read the same data. Keep one." in error


@pytest.mark.parametrize(
    ("reply", "flags", "expected"),
    [(None, [], 2), (None, ["--yes"], 0), ("y\n", [], 0), ("\n", [], 1), ("", [], 1)],
)
def test_a_long_launch_asks_first(tmp_path, launch, monkeypatch, reply, flags, expected):
    monkeypatch.setattr("plasticity_sweep.costs.seconds_per_task", lambda *_, **__: 1000.0)
    if reply is not None:
        answer(monkeypatch, reply)
    status, _, error = launch("--space", write_space(tmp_path), "--cpus", 2, *flags)

    assert status == expected
    assert ("--yes" in error) == (expected == 2)
    assert (tmp_path / "results").exists() == (expected == 0)


def test_cells_without_data_are_skipped_on_request(tmp_path, launch, monkeypatch):
    space = write_space(tmp_path, problems=NO_IMAGES)
    status, _, error = launch("--space", space)
    assert status == 2
    assert "Run the 2 other cells meanwhile?" in error

    answer(monkeypatch, "yes\n")
    status, out, _ = launch("--space", space)
    assert status == 1
    assert "Skipped 2 cells: toy[data=imagenet32:imagenet32]/knob" in out
    cells = load_results("results/toys").cells
    assert list(cells["skipped"].isna()) == list(cells["status"] == "complete")
    assert cells["skipped"].isna().sum() == 2


@pytest.mark.parametrize("works", [True, False])
def test_data_is_downloaded_after_the_plan(tmp_path, launch, monkeypatch, works):
    prepare, downloads = request.prepare, []

    def download(wanted, folder):
        downloads.append(wanted)
        if not works:
            raise InputError("The download failed.")
        return prepare(wanted, folder)

    monkeypatch.setattr(request, "availability", lambda *_: Availability("fetchable", "digits"))
    monkeypatch.setattr(request, "prepare", download)
    space = write_space(tmp_path, toy={"data": [None, "mnist:mnist_sample"]})
    assert "Will download digits" in launch("--space", space, "--dry-run")[1]
    assert not downloads

    status, out, _ = launch("--space", space, "--yes")
    assert status == (0 if works else 1)
    assert ("The download failed." in out) != works


def test_local_gpus_are_used_unless_no_cell_could_use_them(tmp_path, launch, monkeypatch):
    answers = {
        "is_available": True,
        "device_count": 2,
        "get_device_name": "NVIDIA A10G",
        "get_device_properties": SimpleNamespace(total_memory=24 * 2**30),
    }
    for query, answer in answers.items():
        monkeypatch.setattr(f"torch.cuda.{query}", lambda *_, answer=answer: answer)
    flags = ["--dry-run", "--cpus", 8]
    long = ["--space", "table3", "--problems", "permuted_mnist", "--algorithms", "redo"]
    sample = "problems.permuted_mnist={data: mnist_sample, examples: 5000}"
    assert "on 2 GPUs" in launch(*long, sample, *flags)[1]
    toys = ["--space", write_space(tmp_path), *flags]
    assert "on 8 cores" in launch(*toys)[1]
    assert "on 8 cores" in launch(*toys, "--gpus-per-pack", 0.5)[1], "NumPy never reserves a GPU"


def test_run_sweep_does_what_the_command_does(tmp_path):
    space, out = write_space(tmp_path), tmp_path / "with space"
    overrides = {"algorithms.knob.level": [2, 5], "problems.toy.tasks": 2}
    assert run_sweep(space, overrides, out=out, algorithms=["knob"], cpus=1) == 0
    assert list(load_results(out).runs["tasks"]) == [2] * 8
    with pytest.raises(InputError, match="Did you mean 'dry_run'"):
        run_sweep(space, dryrun=True)


def test_a_sweep_survives_the_trip_to_a_cluster(tmp_path):
    sources = [None, "mnist:mnist_sample", "imagenet32:imagenet32"]
    space = write_space(tmp_path, toy={"data": sources})
    sweep = sweep_of(space, tmp_path / "out", ["idle"], gpus_per_pack=0.5)
    copy = Sweep.from_json(json.loads(json.dumps(sweep.to_json())))
    assert (len(copy.cells), len(copy.data), len(copy.absent)) == (3, 1, 1)
    assert vars(copy) == vars(sweep) | {"data_folder": ""}


def test_an_unknown_command_gets_a_suggestion(capsys):
    assert cli.main(["lunch"]) == 2
    assert "Did you mean 'launch'?" in capsys.readouterr().err


def test_help_needs_neither_ray_nor_torch():
    script = (
        "import sys, plasticity_sweep.launch as launch\n"
        "try: launch.main(['--help'])\n"
        "finally: assert not {'ray', 'torch'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--gpus-per-pack" in done.stdout


def test_the_plan_names_the_cells_that_fall_back_to_the_torch_step(launch):
    flags = "--space", "quick", "--algorithms", "none", "--dry-run"
    assert "torch step" not in launch(*flags)[1]
    out = launch(*flags, "problems.random_label_mnist.dropout=[0, 0.1]")[1]

    (line,) = [line for line in out.splitlines() if "torch step" in line]
    assert "cannot run 1 cell, since it has no kernel for dropout" in line
    assert line.endswith(": random_label_mnist[dropout=0.1]/adam/none")
    assert 50 < int(re.search(r"(\d+)%", line)[1]) < 100


def test_shards_that_download_their_data_describe_one_space(tmp_path, launch, monkeypatch):
    monkeypatch.setattr(request, "availability", lambda *_: Availability("fetchable", "digits"))
    algorithms = {"knob": {"level": [1, 2]}}
    toy = {"data": [None, "mnist:mnist_sample"]}
    space = write_space(tmp_path, toy=toy, algorithms=algorithms, prune=True)
    described = set()
    for shard in ("0/2", "1/2"):
        assert launch("--space", space, "--shard", shard, "--out", shard[0])[0] == 0
        described.add(tuple(load_results(shard[0]).cells["cell_id"]))
    assert len(described) == 1


def test_a_launch_reuses_shipped_results_and_leaves_them_alone(tmp_path, launch, monkeypatch):
    def contents(folder):
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    monkeypatch.chdir(tmp_path)
    space = write_space(tmp_path)
    shipped, own = (tmp_path / "results" / f"{space.stem}{end}" for end in ("", "-local"))
    assert launch("--space", space, "seeds.final=1")[0] == 0
    shipped.with_suffix(".shipped").touch()
    before = contents(shipped)

    assert "2 to do" in launch("--space", space, "seeds.final=2", "--dry-run")[1]
    assert not own.exists()
    status, out, _ = launch("--space", space, "seeds.final=2")
    assert status == 0 and "2 to do" in out and own.name in out
    assert cli.main(["report", str(shipped), "--out", str(tmp_path / "report")]) == 0
    assert contents(shipped) == before
    assert len(load_results(own).runs) == len(load_results(shipped).runs) + 2
