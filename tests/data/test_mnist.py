import gzip

import numpy as np
import pytest

from plasticity_sweep.data import DataRequest, availability, prepare
from plasticity_sweep.errors import InputError
from tests.data.files import idx_bytes, pixels, write_mnist

MNIST = DataRequest("mnist", "mnist")
SAMPLE = DataRequest("mnist", "mnist_sample")


def test_every_layout_gives_the_same_content(tmp_path):
    layouts = [("MNIST/raw", ".gz", 0), ("MNIST/raw", "", 0), ("", "", 0), ("", ".gz", 1)]
    fingerprints = set()
    for number, (place, suffix, first_label) in enumerate(layouts):
        root = tmp_path / str(number)
        written = write_mnist(root / place, suffix=suffix, first_label=first_label)
        dataset = prepare(MNIST, root)
        for key, array in written.items():
            np.testing.assert_array_equal(dataset.arrays[key], array)
        fingerprints.add(dataset.fingerprint)
    assert len(fingerprints) == 1


def test_other_images_in_mnists_place_are_not_called_mnist(folder):
    write_mnist(folder / "MNIST/raw")
    dataset = prepare(MNIST, folder)
    assert (dataset.name, dataset.official) == ("custom:MNIST", False)


def test_mnist_never_falls_back_to_the_sample(folder):
    assert availability(MNIST, folder).state == "missing"
    with pytest.raises(InputError, match="MNIST/raw"):
        prepare(MNIST, folder)


def test_the_sample_needs_no_data_folder(tmp_path):
    sample = prepare(SAMPLE, tmp_path / "nowhere")
    assert (sample.name, sample.official) == ("mnist_sample", False)
    assert np.bincount(sample.arrays["labels"]).tolist() == [500] * 10


def test_the_sample_is_the_first_500_of_each_real_digit(real_data):
    mnist, sample = prepare(MNIST, real_data), prepare(SAMPLE, real_data)
    assert (mnist.name, mnist.official) == ("mnist", True)
    rows = np.concatenate([np.flatnonzero(mnist.arrays["labels"] == d)[:500] for d in range(10)])
    for key in ("images", "labels"):
        np.testing.assert_array_equal(sample.arrays[key], mnist.arrays[key][rows])


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("train-images-idx3-ubyte", lambda content: content[:-5], "truncated"),
        ("train-images-idx3-ubyte", lambda content: content[:9], "truncated"),
        ("train-images-idx3-ubyte", lambda content: gzip.compress(content)[:-99], "truncated"),
        ("t10k-images-idx3-ubyte", lambda _: b"", "empty"),
        ("train-images-idx3-ubyte", lambda _: b"<html>Not found</html>", "not an IDX file"),
        ("train-images-idx3-ubyte", lambda _: idx_bytes(pixels(40, 32, 32)), "shape"),
        ("train-labels-idx1-ubyte", lambda _: idx_bytes(np.zeros(39)), "for 40 images"),
        ("train-labels-idx1-ubyte", lambda _: idx_bytes(np.arange(40)), "0 to 39"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(folder, name, damage, cause):
    write_mnist(folder)
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        prepare(MNIST, folder)


def test_an_absent_file_is_named(folder):
    write_mnist(folder)
    (folder / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(InputError, match="train-labels-idx1-ubyte is missing"):
        prepare(MNIST, folder)


def test_a_misspelt_name_gets_a_suggestion(folder):
    status = availability(DataRequest("mnist", "mnist_smaple"), folder)
    assert status.state == "missing"
    assert "Did you mean 'mnist_sample'?" in status.detail


def test_splits_that_count_their_labels_from_different_starts_are_refused(folder):
    write_mnist(folder)
    (folder / "t10k-labels-idx1-ubyte").write_bytes(idx_bytes(np.arange(1, 11)))
    with pytest.raises(InputError, match="my data: its labels run from 0 to 10"):
        prepare(DataRequest("mnist", "mnist"), folder)
