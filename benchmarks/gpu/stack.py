"""Keeps the depth of Python's stack out of the timings.

Python keeps its frames in chunks of 16 KiB. Until python/cpython#142183 was fixed, every call across a chunk's end
mapped a new chunk, and every return unmapped it. Whether hot code lies there is luck. The bundle's Python has the fix.
"""

from collections.abc import Callable
from typing import Any

# Chunks come in powers of two, so a frame that is just too large for 256 KiB leaves as much again for its callees.
FRAME_WORDS = 2**15


def call_in_one_chunk(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


call_in_one_chunk.__code__ = call_in_one_chunk.__code__.replace(co_stacksize=FRAME_WORDS)
