"""Every name of Numba's that an upgrade may move without notice."""

from typing import Any

from numba.core import cgutils as cgutils
from numba.core import codegen, config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate as AttributeTemplate

#: Compiler options: no allocation, and no rewriting of array expressions.
BARE_CODE = {"_nrt": False, "no_rewrites": True}
#: And no entry points for callers other than compiled functions.
WITHOUT_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def configured(name: str) -> Any:
    """What Numba has made of the environment's `NUMBA_<name>`."""
    return vars(config)[name]


def detected_features() -> str:
    return codegen.get_host_cpu_features()


def library_of(cfunc: Any) -> Any:
    """Its machine code."""
    return cfunc._library


def address_in(library: Any, symbol: str) -> int:
    return library.get_pointer_to_function(symbol)


def serialized(library: Any) -> object:
    return library.serialize_using_object_code()


def restored(serialized: object) -> Any:
    with global_compiler_lock:
        return cpu_target.target_context.codegen().unserialize_library(serialized)
