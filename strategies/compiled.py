"""Inner loops as machine code."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compiled(fastmath: bool) -> Callable[[Callable[..., None]], Any]:
    """Kept on disk where numba finds a writable folder, and otherwise compiled in each process."""

    def compile(function: Callable[..., None]) -> Any:
        made = numba.njit(nogil=True, fastmath=fastmath)(function)
        with suppress(RuntimeError):
            made.enable_caching()
        return made

    return compile
