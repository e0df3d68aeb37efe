"""Numba decorators, with an on-disk cache, for loops that numpy cannot vectorize.

Numba invalidates a cached function only when its own source file changes, so a compiled function
must not use functions or constants from another file. Loading the cache fails after a type in a
signature is renamed; delete the `.nbi` and `.nbc` files in `__pycache__` to recover.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, cast

import numba
from numba.core import caching
from numba.core.runtime import rtsys
from numba.extending import register_jitable

log = logging.getLogger(__name__)

_NUMBA_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}

# Functions that this process compiled but could not write to any cache directory.
uncached_function_names: list[str] = []


def compile_jit[Function: Callable[..., Any]](function: Function) -> Function:
    """Wrap `function`, which Python calls, so that its first call compiles and caches it."""
    dispatcher = numba.njit(nogil=True, **_NUMBA_OPTIONS)(function)
    dispatcher._cache = _FallbackCache(function)
    return cast(Function, dispatcher)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Register `function`, which only compiled code calls, to be inlined into its callers.

    This compiles much faster than `compile_jit`.
    """
    return cast(Function, register_jitable(forceinline=True, **_NUMBA_OPTIONS)(function))


class _FallbackCache(caching.NullCache):  # type: ignore[misc]
    """A Numba cache that also reads from a read-only installation.

    Numba's default cache requires a writable directory and reads from no other.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _caches(self) -> list[Any]:
        """Return the writable cache, if there is one, followed by the package's read-only cache.

        The writable cache is in the first writable directory among `NUMBA_CACHE_DIR`, the
        package's `__pycache__` and the user's cache directory.
        """
        writable_caches = []
        with suppress(RuntimeError):
            writable_caches.append(caching.FunctionCache(self._function))
        return [*writable_caches, _ReadOnlyPackageCache(self._function)]

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached machine code for `signature`, or None on a cache miss."""
        # Bypass Numba's public `load_overload`, which spends 0.5 s importing the compiler.
        rtsys.initialize(context)
        for function_cache in self._caches:
            with suppress(OSError):
                if machine_code := function_cache._load_overload(signature, context):
                    return machine_code
        _log_compilation_warning()
        return None

    def save_overload(self, signature: Any, machine_code: Any) -> None:
        """Write `machine_code` to the first cache, or record the function as uncached."""
        try:
            self._caches[0].save_overload(signature, machine_code)
        except OSError:
            uncached_function_names.append(self._function.__name__)


class _ReadOnlyPackageCache(caching.FunctionCache):  # type: ignore[misc]
    """The cache in the package's `__pycache__`, opened even if that is not writable."""

    class _impl_class(caching.CompileResultCacheImpl):  # type: ignore[misc]
        class _ReadOnlyLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
            def ensure_cache_path(self) -> None:
                """Skip the check that the directory is writable."""

        _locator_classes = (_ReadOnlyLocator,)


@cache
def _log_compilation_warning() -> None:
    """Warn about the compilation delay, once per process."""
    log.warning("Compiling the numerical loops, which takes some seconds after an install.")
