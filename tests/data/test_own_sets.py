"""Users' own labelled data: `.npz` files, torchvision's sets, and folders with splits."""

import hashlib
import pickle

import numpy as np
import pytest

from plasticity_sweep.data import DataRequest, LabelledSet, availability, prepare
from plasticity_sweep.errors import InputError
from tests.data.files import pixels, write_cifar_records, write_class_folders, write_mnist

IMAGES = pixels(12, 3, 8, 6)
LABELS = np.arange(12) % 3


def labelled(source, folder):
    return prepare(DataRequest("labelled", source), folder)


def saved(folder, name="mine.npz", **arrays):
    np.savez(folder / name, **arrays)
    return labelled(name, folder)


def everything(split):
    return split.inputs(np.arange(len(split)))


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": IMAGES, "y": LABELS + 1},
        {"x": IMAGES.tolist(), "y": LABELS},
        {"X_train": IMAGES.transpose(0, 2, 3, 1), "y_train": LABELS[:, None].astype(float)},
        {"train_images": IMAGES, "train_labels": np.array(["ant", "bee", "cat"])[LABELS]},
        {"data": np.asfortranarray(IMAGES), "targets": 2 * LABELS - 1, "notes": np.zeros(3)},
    ],
)
def test_an_npz_as_people_save_it_is_the_clean_set(folder, arrays):
    clean = saved(folder, "clean.npz", inputs=IMAGES, labels=LABELS)
    dataset = saved(folder, **arrays)
    assert (dataset.fingerprint, dataset.name) == (clean.fingerprint, "custom:mine.npz")
    examples = LabelledSet(dataset)
    assert (examples.shape, examples.classes, len(examples.test)) == ((3, 8, 6), 3, 0)
    np.testing.assert_array_equal(everything(examples.train), IMAGES)
    np.testing.assert_array_equal(examples.train.labels, LABELS)


def test_a_table_keeps_its_values_and_its_300_classes(folder):
    table = np.arange(600).reshape(300, 2)
    dataset = saved(folder, x=table, y=np.arange(300), x_val=table[:2], y_val=[299, 7])
    examples = LabelledSet(dataset)
    assert (examples.classes, examples.test.labels.tolist()) == (300, [299, 7])
    np.testing.assert_array_equal(everything(examples.train), table.astype(np.float32), strict=True)
    np.testing.assert_array_equal(dataset.arrays["mean"], [299, 300])


def test_a_set_keeps_its_fingerprint_as_an_npz(folder):
    arrays = write_mnist(folder / "digits")
    assert saved(folder, **arrays).fingerprint == labelled("digits", folder).fingerprint


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"pictures": IMAGES}, "no `inputs` and `labels`, only .'pictures'"),
        ({"x": IMAGES, "images": IMAGES, "y": LABELS}, "one array of inputs"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES}, "`test_inputs`|`inputs_test`"),
        ({"x": IMAGES, "y": np.eye(3)[LABELS]}, r"shape \(12, 3\) for 12 examples"),
        ({"x": IMAGES, "y": LABELS / 2}, "neither whole numbers nor names"),
        ({"x": IMAGES, "y": 0 * LABELS}, "one label"),
        ({"x": np.where(LABELS == 2, np.nan, 1), "y": LABELS}, "example 2 holds a NaN"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES / 255, "y_test": LABELS}, "inputs float32"),
        ({"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, "test label 3"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Object arrays"),
    ],
)
def test_a_bad_npz_is_refused_with_the_cause(folder, arrays, cause):
    with pytest.raises(InputError, match=f"mine.npz: .*({cause})"):
        saved(folder, **arrays)


def test_cifar_tens_test_images_count_only_where_they_are_read(folder):
    images = pixels(20, 3, 32, 32)
    write_cifar_records(folder, images[:10], np.arange(10)[::-1])
    (folder / "data_batch_1.bin").rename(folder / "elsewhere")
    write_cifar_records(folder, images[10:], np.arange(10))
    request = DataRequest("cifar10 | labelled", "cifar10")
    before = prepare(request, folder).fingerprint
    (folder / "elsewhere").rename(folder / "test_batch.bin")
    whole = labelled("cifar10", folder)
    assert prepare(request, folder).fingerprint == before != whole.fingerprint
    np.testing.assert_array_equal(everything(LabelledSet(whole).test), images[:10])
    assert LabelledSet(whole).test.labels[0] == 9


@pytest.mark.parametrize("kind", ["imagenet32", "labelled"])
def test_train_and_val_are_splits_not_classes(folder, kind):
    images = pixels(18, 3, 32, 32)
    write_class_folders(folder / "pets/Train", images[:12], LABELS)
    write_class_folders(folder / "pets/val", images[12:], [1, 2] * 3)
    write_class_folders(folder / "pets/test", images[:1], ["unlabelled"])
    examples = LabelledSet(prepare(DataRequest(kind, "pets"), folder))
    assert (examples.class_names, len(examples.train)) == (["0", "1", "2"], 12)
    np.testing.assert_array_equal(everything(examples.train)[:4], images[:12:3])
    np.testing.assert_array_equal(everything(examples.test)[:3], images[12::2])
    assert examples.test.labels.tolist() == [1, 1, 1, 2, 2, 2]
    alone = labelled("pets/Train", folder)
    assert alone.fingerprint != labelled("pets", folder).fingerprint


@pytest.mark.parametrize(
    "splits", ["training_set test_set", "seg_train seg_test", "train2017 val2017", "train eval"]
)
def test_splits_are_known_under_their_other_names(folder, splits):
    for split in splits.split():
        write_class_folders(folder / "pets" / split, pixels(3, 3, 32, 32), ["ant", "bee", "cat"])
    examples = LabelledSet(labelled("pets", folder))
    assert (examples.class_names, len(examples.test)) == (["ant", "bee", "cat"], 3)


@pytest.mark.parametrize("names", [["bus", "train"], ["bullet_train", "test_tube"]])
def test_a_train_beside_a_bus_is_a_class(folder, names):
    write_class_folders(folder / "things", pixels(2, 3, 32, 32), names)
    assert LabelledSet(labelled("things", folder)).class_names == names


def test_splits_without_classes_are_refused(folder):
    write_class_folders(folder / "pets", pixels(2, 3, 32, 32), ["train", "test"])
    with pytest.raises(InputError, match="train is a training set, but .* for each class"):
        labelled("pets", folder)


def test_cifar_100_is_read_where_torchvision_left_it(folder, monkeypatch):
    from torchvision.datasets import CIFAR100

    def write(name, **content):
        (folder / "cifar-100-python").mkdir(exist_ok=True)
        (folder / "cifar-100-python" / name).write_bytes(pickle.dumps(content))
        return hashlib.md5(pickle.dumps(content)).hexdigest()

    images = pixels(12, 3, 32, 32)
    assert "forbids" in availability(DataRequest("labelled", "CIFAR-100"), folder).detail
    for name, count in (("train", 12), ("test", 3)):
        data, labels = images[:count].reshape(count, -1), LABELS[:count].tolist()
        checksum = write(name, data=data, fine_labels=labels)
        monkeypatch.setattr(CIFAR100, f"{name}_list", [[name, checksum]])
    monkeypatch.setitem(CIFAR100.meta, "md5", write("meta", fine_label_names=list("abc")))
    dataset = labelled("cifar100", folder)
    assert (dataset.name, len(LabelledSet(dataset).test)) == ("torchvision:CIFAR100", 3)
    np.testing.assert_array_equal(everything(LabelledSet(dataset).train), images)


@pytest.mark.parametrize(
    ("source", "remedy"), [("ImageNet", ".npz file"), ("cifar1000", "Did you mean 'cifar100'")]
)
def test_a_name_that_cannot_be_fetched_gets_a_remedy(folder, source, remedy):
    assert remedy in availability(DataRequest("labelled", source), folder).detail


def test_a_constant_feature_is_not_scaled_by_its_rounding_error(folder):
    table = np.tile(np.linspace(0.1, 9, 50, dtype=np.float32), (999, 1))
    table[-1, 0] = 1
    dataset = saved(folder, inputs=table, labels=np.arange(999) % 3)
    expected = [table[:, 0].std(dtype=np.float64), *[1] * 49]
    np.testing.assert_allclose(dataset.arrays["std"], expected, rtol=1e-6)
