"""Checks on the arrays that data files hold. They raise `BadContent`."""

import numpy as np

from plasticity_sweep.data.sources import BadContent

COLOUR_IMAGE = (3, 32, 32)


def colour_images(data: object) -> np.ndarray:
    """[N, 3, 32, 32], as uint8 if the file has whole numbers and otherwise as float32."""
    images = np.asarray(data)
    if images.shape[1:] == (32, 32, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.shape[1:] not in (COLOUR_IMAGE, (3072,)):
        raise BadContent(f"its images have shape {images.shape}, not (N, 3072) or (N, 3, 32, 32)")
    if len(images) == 0:
        raise BadContent("it holds no images")
    images = images.reshape(-1, *COLOUR_IMAGE)
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind in "iu" and images.min() >= 0 and images.max() <= 255:
        return images.astype(np.uint8)
    if images.dtype.kind == "f":
        with np.errstate(over="ignore"):
            images = images.astype(np.float32, copy=False)
        if np.isfinite(images).all():
            return images
    raise BadContent("its pixels are neither whole numbers from 0 to 255 nor finite floats")


def labels_for(images: np.ndarray, data: object) -> np.ndarray:
    """int64 [N]."""
    labels = np.asarray(data)
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise BadContent(f"it has labels of shape {labels.shape} for {len(images):,} images")
    whole = labels.dtype.kind in "iuf" and (labels == np.floor(labels)).all()
    if not whole or labels.min() < 0 or labels.max() >= 2**31:
        raise BadContent("its labels are not whole numbers from 0 or 1 upwards")
    return labels.reshape(-1).astype(np.int64)


def require_ten_classes(labels: np.ndarray) -> None:
    if labels.max() > (10 if labels.min() > 0 else 9):
        raise BadContent(
            f"its labels run from {labels.min()} to {labels.max()}, not 0 to 9 or 1 to 10"
        )


def counted_from_zero(labels: np.ndarray) -> np.ndarray:
    """All of a set's labels of ten classes, as uint8 from 0 to 9."""
    require_ten_classes(labels)  # Its files may each be sound, but count from different starts.
    return (labels - (labels.max() == 10)).astype(np.uint8)


class ChannelMoments:
    """Each channel's mean and standard deviation over all images that were added.

    Sums of bytes are exact in float64, so neither the order nor the machine changes the result.
    """

    def __init__(self, channels: int) -> None:
        self.count = 0
        self.sums = np.zeros(channels)
        self.squares = np.zeros(channels)
        # In floats, the sums leave a constant channel a variance of rounding errors.
        self.first = np.zeros((channels, 1))
        self.varies = np.zeros(channels, bool)

    def add(self, images: np.ndarray) -> None:
        for start in range(0, len(images), 16):  # Few enough to stay in the processor's cache.
            some = images[start : start + 16].astype(np.float64)
            pixels = some.reshape(len(some), len(self.sums), -1)
            if not self.count:
                self.first = pixels[0, :, :1]
            if not self.varies.all():
                self.varies |= (pixels != self.first).any((0, 2))
            self.count += pixels[:, 0].size
            self.sums += np.einsum("ncp->c", pixels)
            self.squares += np.einsum("ncp,ncp->c", pixels, pixels)

    def arrays(self) -> dict[str, np.ndarray]:
        mean = self.sums / self.count
        std = np.sqrt(np.maximum(self.squares / self.count - mean**2, 0)) * self.varies
        return {"mean": mean.astype(np.float32), "std": np.where(std, std, 1).astype(np.float32)}
