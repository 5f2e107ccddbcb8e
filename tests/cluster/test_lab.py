"""A lab's rules, with a head that only answers. `scenarios/lab.py` uses a real one."""

from shutil import copytree
from types import SimpleNamespace

import pytest

from plasticity_sweep import load_results, run_sweep
from plasticity_sweep.cluster import ending, targets
from plasticity_sweep.cluster.names import default_home
from plasticity_sweep.cluster.options import ClusterOptions
from plasticity_sweep.cluster.ssh import Ssh
from plasticity_sweep.errors import InputError
from plasticity_sweep.plugins.loading import activate
from plasticity_sweep.sweep.hardware import choose_hardware
from plasticity_sweep.sweep.options import Options
from tests.cluster.cloud import shipped, written
from tests.sweep.harness import finish, sweep_of, write_space


@pytest.fixture
def head(monkeypatch):
    """Has eight cores and no GPU, and notes the scripts that it is sent."""
    head = SimpleNamespace(running="", scripts=[])

    def run(self, script):
        head.scripts.append(script)
        return "/home/ada\n8\n0\n" if "getconf" in script else head.running

    monkeypatch.setattr(Ssh, "run", run)
    monkeypatch.setattr(targets, "require_tools", lambda: None)
    return head


@pytest.fixture
def lab(head, laptop):
    def open_lab(out=None, workers=(), folder="~"):
        (laptop / "key").touch()
        config = shipped("lab") | {"auth": {"ssh_user": "ada", "ssh_private_key": "key"}}
        config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": list(workers)}
        config["metadata"]["shared_folder"] = folder
        options = ClusterOptions(cluster=written(config, laptop / "lab.yaml"))
        return targets.open_target(options, out, "paper")

    return open_lab


@pytest.mark.parametrize(
    ("out", "folder", "remote", "home"),
    [
        (None, "~", "/home/ada/results/paper", "results/paper"),
        ("./a/b/", "/nfs", "/nfs/a/b", "a/b"),
        ("/scratch/x", "/nfs", "/scratch/x", "results/x"),
        ("~/x", "/nfs", "/home/ada/x", "results/x"),
        ("s3://bucket/x", "~", "s3://bucket/x", "results/x"),
    ],
)
def test_where_results_go(out, folder, remote, home, lab, laptop):
    target = lab(out, folder=folder)
    targets.remember(target)
    for each in (target, targets.recalled(target.name)):
        assert (each.name, each.transfer.out) == (target.name, remote)
        assert each.transfer.home == laptop.resolve() / home


def test_results_come_home_from_a_folder_that_has_the_same_path_there(lab, laptop, monkeypatch):
    target, pulled = lab(folder=str(laptop.resolve())), []
    assert target.transfer.out == str(target.transfer.home)
    monkeypatch.setattr(Ssh, "pull", lambda self, remote, *_: pulled.append(remote))
    ending.fetch(target)
    assert target.transfer.out in pulled


def test_a_space_with_nothing_to_run_keeps_its_tables(lab, laptop, monkeypatch):
    lab()
    finish(sweep_of(write_space(laptop), laptop / "there"))
    monkeypatch.setattr(Ssh, "pull", lambda *_: copytree("there", "here", dirs_exist_ok=True))
    fewer = write_space(laptop, algorithms={"idle": {}})
    try:
        assert run_sweep(fewer, cluster="lab.yaml", out="here") == 0
    finally:
        activate([])
    assert load_results("here").cells["algorithm"].tolist() == ["idle"]


def test_someone_elses_ray_is_left_alone(lab, head):
    head.running = "ray\ntoken theirs\n"
    with pytest.raises(InputError, match="did not start.*--address"):
        lab().connect()
    ending.end_if_idle(lab())
    assert not any("ray stop" in script for script in head.scripts)


@pytest.mark.parametrize("other_jobs", [[], ["another sweep's"]])
def test_the_machines_are_stopped_only_after_the_last_sweep(other_jobs, lab, head, monkeypatch):
    target = lab()
    monkeypatch.setattr(target, "connect", lambda: SimpleNamespace(active=lambda: other_jobs))
    ending.end_if_idle(target)
    assert ("ray stop" in head.scripts[-1]) == (not other_jobs)


def test_a_head_without_a_gpu_does_not_rule_out_the_workers(lab):
    options = Options(gpus_per_pack=0.5)
    assert choose_hardware(lab(workers=["127.0.0.2"]).node_types(options), options).slots


def test_a_machine_is_listed_once(lab):
    with pytest.raises(InputError, match="provider.worker_ips: repeats"):
        lab(workers=["127.0.0.1"])


def test_a_proxy_that_wants_a_nodes_id_gets_the_name_that_ray_gives_it(head, laptop):
    config = shipped("lab")
    config["provider"] |= {"head_ip": "inside", "external_head_ip": "outside"}
    config["auth"] = {"ssh_user": "ada", "ssh_proxy_command": "tunnel %h"}
    for by_id, host in ((False, "outside"), (True, "inside")):
        config["auth"]["ssh_proxy_use_node_id"] = by_id
        options = ClusterOptions(cluster=written(config, laptop / "lab.yaml"))
        assert targets.open_target(options, None, "paper").find_head().ssh.host == host


def test_results_never_come_home_to_a_shipped_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results/reproduce").mkdir(parents=True)
    assert default_home("s3://bucket/reproduce") == tmp_path / "results/reproduce"
    (tmp_path / "results/reproduce.shipped").touch()
    assert default_home("s3://bucket/reproduce") == tmp_path / "results/reproduce-local"
    (tmp_path / "results/reproduce").rmdir()
    assert default_home("s3://bucket/reproduce") == tmp_path / "results/reproduce"
