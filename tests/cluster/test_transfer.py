import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from plasticity_sweep.cluster.ssh import Ssh
from plasticity_sweep.cluster.transfer import Direct, Mirrored
from plasticity_sweep.data import DataRequest, open_dataset, prepare
from plasticity_sweep.errors import InputError
from plasticity_sweep.results import Storage
from plasticity_sweep.sweep.staging import local_folder, staged_location

OUT = "s3://sweeps/my sweep?region=us-east-1"


@pytest.fixture
def transfer(aws, laptop):
    aws("s3").create_bucket(Bucket="sweeps")
    return Direct(OUT, laptop / "home")


def test_data_reaches_a_node_once_and_whole(transfer, aws, laptop):
    original = prepare(DataRequest("mnist", "mnist_sample"), laptop)
    location = staged_location(OUT, original.fingerprint)
    with pytest.raises(InputError, match="holds no data"):
        local_folder(location)

    transfer.send(original.folder, location)
    with ThreadPoolExecutor(3) as workers:
        (folder,) = set(workers.map(local_folder, [location] * 3))
    copy = open_dataset(folder)
    assert copy.folder != original.folder and copy.fingerprint == original.fingerprint
    assert (copy.arrays["images"] == original.arrays["images"]).all()

    Storage(location).delete("images.bin")
    assert open_dataset(local_folder(location)).fingerprint == original.fingerprint


def test_a_fetch_adds_to_what_is_at_home(transfer):
    remote, home = Storage(OUT), Storage(transfer.home)
    for name in ("runs.parquet", "store/shards/a", "store/shards/b", "store/checkpoints/c"):
        remote.write(name, b"remote")
    remote.write("plugins/digest/mine.py", b"remote")
    home.write("runs.parquet", b"oldest")
    home.write("store/shards/b", b"cut")
    home.write("store/shards/local", b"local")
    transfer.fetch()
    files = (path for path in transfer.home.rglob("*") if path.is_file())
    assert {path.name: path.read_text() for path in files} == {
        "runs.parquet": "remote",
        "a": "remote",
        "b": "remote",
        "mine.py": "remote",
        "local": "local",
    }


def test_runs_finished_at_home_are_sent_up_and_replace_no_whole_shard(transfer):
    remote, home = Storage(OUT), Storage(transfer.home)
    remote.write("store/shards/a", b"whole")
    home.write("store/shards/a", b"cut")
    home.write("store/shards/local", b"local")
    transfer.publish()
    assert remote.sizes("store/shards") == {"a": 5, "local": 5}


@pytest.mark.parametrize("kind", ["s3", "rsync"])
def test_curves_come_home_once_and_local_ones_stay(kind, transfer, laptop, monkeypatch):
    if kind == "rsync":
        if not shutil.which("rsync"):
            pytest.skip("needs rsync")
        # In place of ssh, a shell on this machine.
        (laptop / "shell").write_text('shift; eval "$@"')
        monkeypatch.setattr(Ssh, "command", lambda self: ["sh", str(laptop / "shell")])
        monkeypatch.setattr(Ssh, "__str__", lambda self: "head")
        transfer = Mirrored(Ssh("head", "me"), str(laptop / "remote"), laptop / "home")
    remote, home = Storage(transfer.out), Storage(transfer.home)
    home.write("runs.parquet", b"local")
    home.write("tensorboard/local/seed=0/a", b"local")
    home.write("tensorboard/resumed/seed=0/a", b"before the resume")
    home.write("tensorboard/growing/seed=0/a", b"one")
    remote.write("tensorboard/resumed/seed=0/b", b"after")
    remote.write("tensorboard/growing/seed=0/a", b"one two")
    transfer.fetch_curves()
    assert home.sizes("", recursive=True) == {
        "runs.parquet": 5,
        "tensorboard/local/seed=0/a": 5,
        "tensorboard/resumed/seed=0/b": 5,
        "tensorboard/growing/seed=0/a": 7,
    }


def test_curves_that_grow_in_a_shared_folder_are_left_alone(laptop, monkeypatch):
    curve = laptop / "shared/tensorboard/run/events"
    curve.parent.mkdir(parents=True)
    curve.touch()
    sizes = Storage.sizes

    def while_a_worker_writes(*arguments, **options):
        writer.write(b"task")
        return sizes(*arguments, **options)

    monkeypatch.setattr(Storage, "sizes", while_a_worker_writes)
    with curve.open("ab", buffering=0) as writer:
        Direct(str(laptop / "shared"), laptop / "shared").fetch_curves()
        writer.write(b"last")
    assert curve.read_bytes().endswith(b"last")
