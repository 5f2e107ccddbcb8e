"""The length of a task and the size of a batch, which only the author of a loop knows."""

from numbers import Integral
from typing import NoReturn

from plasticity_sweep.errors import InputError


class NotGiven:
    """Stands for a size that was left out. A part may hold it, but not compute with it."""

    def __init__(self, key: str, algorithm: str) -> None:
        self.key = key
        self.algorithm = algorithm

    def _refuse(self, *_: object) -> NoReturn:
        raise InputError(
            f"What {self.algorithm} does depends on {self.key}. Give that, or a period in steps "
            "where it takes one."
        )

    __index__ = __bool__ = __hash__ = __neg__ = __round__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse


def checked_size(key: str, size: int | None, algorithm: str) -> int | NotGiven:
    if size is None:
        return NotGiven(key, algorithm)
    if not (isinstance(size, Integral) and size > 0):
        raise InputError(f"{key}: {size!r} is not allowed. Give a whole number above 0.")
    return size
