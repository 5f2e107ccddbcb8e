"""CIFAR-10 (Krizhevsky, Nair and Hinton), in its Python or binary layout.

Arrays: `images` [N, 3, 32, 32], `labels` uint8 [N], and each channel's `mean` and `std`; on
request, `test_images` and `test_labels`. Test images enter the fingerprint only if they are read.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np

from plasticity_sweep.data.arrays import (
    ChannelMoments,
    colour_images,
    counted_from_zero,
    labels_for,
    require_ten_classes,
)
from plasticity_sweep.data.cache import Writer, fingerprint
from plasticity_sweep.data.dataset import DataRequest
from plasticity_sweep.data.download import download_to
from plasticity_sweep.data.pickles import read_batch
from plasticity_sweep.data.sources import (
    BadContent,
    Decoded,
    Located,
    Source,
    find_in,
    find_known,
    find_named,
    is_named,
    numbered_files,
    reading,
    require_unbroken,
)

RECORD_BYTES = 1 + 3072
_PLACES = ("cifar-10-batches-py", "cifar-10-batches-bin", "")
#: The official set is known by its first images and by the size of its classes.
_OPENING_IMAGES = 2000
_OPENING_FINGERPRINT = "6b202abe2ee524b67f4e148dc55d6208"
_CLASS_SIZE = 5000


def locate(request: DataRequest, data_folder: Path, with_test_set: bool = False) -> Located:
    find_here = partial(_find, with_test_set=with_test_set)
    if is_named(request.source, "cifar10"):
        what = "CIFAR-10 (170 MB) from www.cs.toronto.edu"
        return find_known(data_folder, _PLACES, find_here) or download_to(
            data_folder, _PLACES[0], what, _fetch
        )
    find = partial(find_in, places=_PLACES, find=find_here)
    layouts = "a folder with CIFAR-10's data_batch files"
    return find_named(request.source, data_folder, find, ["cifar10"], layouts)


def _fetch(folder: Path) -> None:
    from torchvision.datasets import CIFAR10
    from torchvision.datasets.utils import download_and_extract_archive

    download_and_extract_archive(CIFAR10.url, folder, md5=CIFAR10.tgz_md5)


def _find(folder: Path, with_test_set: bool) -> Source | None:
    for suffix in ("", ".bin"):
        if files := numbered_files(folder, r"data_batch_(\d+)" + re.escape(suffix)):
            test = list(folder.glob(f"test_batch{suffix}")) if with_test_set else []
            return Source(folder, [*files.values(), *test], partial(_decode, folder, files, test))
    return None


def _decode(folder: Path, files: dict[int, Path], test: list[Path], writer: Writer) -> Decoded:
    require_unbroken(files)
    batches = [_read(path) for path in [*files.values(), *test]]
    images = np.concatenate([images for images, _ in batches[: len(files)]])
    with reading(folder):
        both = counted_from_zero(np.concatenate([labels for _, labels in batches]))
    labels, test_labels = np.split(both, [len(images)])
    tested = {"test_images": batches[-1][0], "test_labels": test_labels} if test else {}
    moments = ChannelMoments(3)
    moments.add(images)
    writer.append(images=images, labels=labels, **tested, **moments.arrays())
    content = fingerprint(images, labels, *tested.values())
    if fingerprint(images[:_OPENING_IMAGES], labels[:_OPENING_IMAGES]) != _OPENING_FINGERPRINT:
        return Decoded(content)
    if (np.bincount(labels, minlength=10) == _CLASS_SIZE).all():
        return Decoded(content, "cifar10", official=True)
    return Decoded(content, f"cifar10_part_{len(images)}")


def _read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with reading(path):
        images, labels = _read_records(path) if path.suffix == ".bin" else read_batch(path)
        if images.dtype != np.uint8:
            raise BadContent("its pixels are not whole numbers from 0 to 255")
        require_ten_classes(labels)
    return images, labels


def _read_records(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = np.fromfile(path, np.uint8)
    if len(content) % RECORD_BYTES:
        raise BadContent(
            f"it is truncated: {len(content):,} bytes are not whole records of {RECORD_BYTES:,}"
        )
    records = content.reshape(-1, RECORD_BYTES)
    images = colour_images(records[:, 1:])
    return images, labels_for(images, records[:, 0])
