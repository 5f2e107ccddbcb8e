"""The real command, with its own Ray."""

import ipaddress
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from plasticity_sweep import InputError, run_sweep
from plasticity_sweep.results import Store, load_results
from plasticity_sweep.sweep import ray_private
from plasticity_sweep.sweep.hardware import NodeType
from plasticity_sweep.sweep.local_ray import private_ray
from tests.sweep.harness import (
    assert_identical,
    finish,
    give_orders,
    read_log,
    sweep_of,
    wait_until,
    write_space,
)

OUT = "my results/first try"


@pytest.fixture
def start(tmp_path):
    """Starts the command in a process group of its own, as a shell does."""
    processes = []

    def run(*flags, stdout=None):
        command = [sys.executable, "-m", "plasticity_sweep.launch", "--space", "toys.yaml"]
        with (tmp_path / "stdout").open("w") as log, (tmp_path / "stderr").open("w") as errors:
            processes.append(
                psutil.Popen(
                    [*command, "--out", OUT, "--cpus", "2", *flags],
                    stdin=subprocess.DEVNULL,
                    stdout=stdout or log,
                    stderr=errors,
                    start_new_session=True,
                )
            )
        return processes[-1]

    yield run
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def listening_addresses(processes):
    addresses = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sockets = process.net_connections()
            addresses += [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    return [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in addresses]


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


@pytest.mark.ray
def test_a_launch_outlives_ctrl_c_a_kill_and_a_dead_worker(tmp_path, control, start):
    space = write_space(tmp_path, toy={"control": str(control), "tasks": 30})
    finish(sweep_of(space, tmp_path / "unbroken"))
    store = Store(OUT)

    def wait_for_training(launch):
        (control / "log").unlink()
        wait_until(lambda: len(read_log(control)) > 3 or launch.poll() is not None)
        assert launch.poll() is None, Path("stderr").read_text()
        return launch.children(recursive=True)

    # Ctrl-C, long before a checkpoint is due.
    give_orders(control, pause=0.5)
    launch = start()
    family = wait_for_training(launch)
    addresses = listening_addresses([launch, *family])
    os.killpg(launch.pid, signal.SIGINT)
    assert launch.wait() == 130
    assert len(addresses) > 3
    assert all(address.is_loopback for address in addresses)
    assert "Dashboard: http://127.0.0.1:" in Path("stdout").read_text()
    assert Path("stderr").read_text().strip().splitlines() == [
        "Interrupted. Finished runs are kept. Launch again to go on."
    ]
    assert {entry["home"] for entry in read_log(control)} == {os.environ["HOME"]}
    assert store.checkpointed()
    assert not load_results(OUT).complete
    wait_until(lambda: not alive(family))

    # kill -9 of the driver alone, on a terminal, once some runs are stored.
    give_orders(control, pause=0.1)
    screen, terminal = pty.openpty()
    launch = start("--no-dashboard", "--checkpoint-seconds", "0.5", stdout=terminal)
    os.close(terminal)
    shown = b""
    while b"resumes at task" not in shown or not store.stored_runs():
        shown += os.read(screen, 1 << 16)
    family = launch.children(recursive=True)
    ray_folder = Path(family[0].environ()["HOME"])
    # Ray's agents spend a fixed minute on reporting the kill before they end.
    agents = [process for process in family if "Agent" in " ".join(process.cmdline()[:1])]
    launch.kill()
    launch.wait()
    os.close(screen)
    assert b"runs done" in shown
    wait_until(lambda: set(alive(family)) <= set(agents))
    for agent in alive(agents):
        agent.kill()

    # A worker dies.
    launch = start("--no-dashboard", "--checkpoint-seconds", "0.5")
    wait_for_training(launch)
    os.kill(read_log(control)[-1]["pid"], signal.SIGKILL)
    give_orders(control)
    assert launch.wait() == 0

    out = Path("stdout").read_text()
    assert "will be tried again after: Its worker or node died." in out
    assert "19/19 runs done" in out
    assert "\x1b" not in out
    assert Path("stderr").read_text() == ""
    assert not store.checkpointed()
    assert not ray_folder.exists(), "a launch clears what a killed one left"
    assert_identical(tmp_path / "unbroken", OUT)


def test_ray_is_started_with_every_outside_contact_off(monkeypatch, tmp_path):
    import ray

    seen = {}

    def init(**arguments):
        seen.update(os.environ, **arguments)
        seen["knows_its_cloud"] = (Path.home() / "ray_bootstrap_config.yaml").exists()
        seen["binds_widely"] = ray._private.ray_constants.ENABLE_RAY_CLUSTER
        seen["follows_uv"] = ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
        raise KeyboardInterrupt

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "lab.example")
    before = dict(os.environ)
    with pytest.raises(KeyboardInterrupt), private_ray(NodeType("here", 1), dashboard=True):
        pass

    assert seen["address"] == "local"
    assert seen["knows_its_cloud"]
    assert not seen["binds_widely"]
    assert not seen["follows_uv"]
    assert "127.0.0.1" in seen["no_grpc_proxy"]
    assert seen["no_proxy"] == "lab.example,127.0.0.1,localhost"
    assert seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == seen["RAY_USAGE_STATS_ENABLED"] == "0"
    assert seen["RAY_USAGE_STATS_REPORT_URL"] == "disabled:"
    assert not Path(seen["HOME"]).exists()
    assert dict(os.environ) == before


def test_a_nearly_full_temporary_folder_is_named(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2**20))
    refusal = pytest.raises(InputError, match="has 1 MB free.*set TMPDIR")
    with refusal, private_ray(NodeType("here", 1), dashboard=False):
        pass


def test_a_start_that_times_out_is_cleared_away_and_tried_again(monkeypatch):
    left = []

    def init(**_):
        if left:
            return SimpleNamespace(dashboard_url="127.0.0.1:1")
        left.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]))
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.init", init)
    with private_ray(NodeType("here", 1), dashboard=True) as line:
        assert "http://127.0.0.1:1" in line
    assert left[0].wait(60) == -signal.SIGKILL


def test_rays_private_names_are_where_they_were(monkeypatch):
    before = [getattr(module, name) for module, name, _ in ray_private.LOCAL_VALUES]
    with ray_private.local_settings():
        assert all(getattr(module, key) is value for module, key, value in ray_private.LOCAL_VALUES)
    assert [getattr(module, name) for module, name, _ in ray_private.LOCAL_VALUES] == before

    monkeypatch.setattr(ray_private.Trial, "local_path", None)
    trial = ray_private.TrialWithCause("unregistered", stub=True)
    trial.handle_error(cause := KeyError())
    assert trial.cause is cause


def test_a_ray_that_never_starts_gets_a_message_and_status_1(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ray.init", Mock(side_effect=Exception("Timed out.")))
    assert run_sweep(write_space(tmp_path)) == 1
    assert "error: Ray did not start in 3 attempts: Timed out." in capsys.readouterr().err
