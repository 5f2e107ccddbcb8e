import re

import numpy as np
import pytest

from plasticity_sweep import cli
from tests.data.files import (
    pixels,
    write_batches,
    write_byte_tokenizer,
    write_cifar_records,
    write_mnist,
)


@pytest.fixture
def run(folder, capsys):
    write_mnist(folder / "MNIST/raw")
    write_batches(folder / "pets", pixels(6, 3, 32, 32), np.arange(6) % 3, suffix=".npz")

    def run(*arguments):
        status = cli.main(["data", "--data", str(folder), *arguments])
        return status, *capsys.readouterr()

    return run


def test_listing_writes_nothing(run, own_cache):
    status, out, _ = run("--list")
    assert status == 0
    assert re.search(r"^mnist +present", out, re.MULTILINE)
    assert re.search(r"^imagenet32 +missing .*image-net.org", out, re.MULTILINE)
    assert "names them: pets" in out
    assert not own_cache.exists()


def test_a_bad_set_does_not_keep_the_others_from_being_prepared(run, folder):
    write_cifar_records(folder, pixels(2, 3, 32, 32), [0, 77])
    status, out, err = run("cifar10", "pets", "MNIST")
    assert status == 2
    assert "data_batch_1.bin: its labels run from 0 to 77" in err
    assert "custom:pets: 6 images in 3 classes, uint8 3×32×32; not the paper's set" in out
    assert "custom:MNIST: 40 images" in out


def test_missing_data_is_a_failure_only_when_asked_for(run):
    assert run()[0] == 0
    assert run("imagenet32")[0] == 1


def test_bad_arguments_get_one_message(run, folder):
    status, _, err = run("cifra10")
    assert status == 2 and "Did you mean 'cifar10'?" in err
    status, _, err = run("--data", str(folder / "pets/train_data_batch_1.npz"))
    assert status == 2 and "is a file" in err


def test_a_file_is_read_as_what_it_is(run, folder):
    np.savez(folder / "mine.npz", x=np.zeros((6, 4)), y=np.arange(6) % 2)
    np.save(folder / "mine.npy", np.zeros(6))
    status, out, _ = run("mine.npz")
    assert status == 0 and "custom:mine.npz: 6 examples in 2 classes, float32 4;" in out
    status, _, err = run("--tokenizer", "absent.json", "mine.npy")
    assert status == 2 and "mine.npy" in err and "tokenizer" not in err


def test_a_text_is_warned_of_once(run, folder):
    (folder / "play.txt").write_bytes("Où est le café ?".encode("cp1252"))
    write_byte_tokenizer(folder / "bytes.json")
    status, _, err = run("--tokenizer", "bytes.json", "play.txt")
    assert status == 0 and err.count("Windows-1252") == 1
