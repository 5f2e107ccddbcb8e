"""How the kernels' functions are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import extending, njit

from plasticity_sweep.kernels.numba_private import BARE_CODE, WITHOUT_WRAPPERS

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels allocate nothing, raise nothing and are called only by each other. Saying so shortens
# their compilation.
OPTIONS: dict[str, Any] = {**BARE_CODE, "error_model": "numpy", "boundscheck": False}


def kernel(function: _Function) -> _Function:
    return _compile(function, inlined=False)


def inlined(function: _Function) -> _Function:
    """For a function that takes or returns tiles, which a call would move through memory."""
    return _compile(function, inlined=True)


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that writes LLVM instructions, given a context and its arguments' types."""
    return extending.intrinsic(prefer_literal=True)(definition)


def _compile(function: _Function, *, inlined: bool) -> _Function:
    compiler = njit(**OPTIONS, **WITHOUT_WRAPPERS, forceinline=inlined)
    return cast(_Function, compiler(function))
