"""Work that needs ComfyUI's own thread but that nobody should wait for: tracing, loading graphs, timing kernels.

It is done while the queue is empty. A queue that never empties gives it a small share of the sampling time.
"""

import logging
import time
from collections.abc import Callable, Hashable

SHARE_OF_SAMPLING = 0.05
# What a long chore takes, so that none is begun before it is earned.
USUAL_SECONDS = 4
POLL_SECONDS = 0.1

# A chore returns True if it only looked, and wants to be called again.
Chore = Callable[[], bool | None]

_chores: dict[Hashable, Chore] = {}
_credit = 0.0


def add(key: Hashable, chore: Chore) -> None:
    _chores.setdefault(key, chore)


def pending() -> bool:
    return bool(_chores)


def do_next() -> bool:
    """False if every chore is waiting for something."""
    for key in list(_chores):
        chore = _chores.pop(key)
        try:
            if not chore():
                return True
        except Exception:  # The eager model does not depend on any chore.
            logging.getLogger("compile_kit.shims").warning(
                "[comfy-bundle] Preparing faster kernels failed.", exc_info=True
            )
            return True
        _chores[key] = chore
    return False


def do_all(check_for_cancel: Callable[[], None] = lambda: None) -> None:
    while pending():
        check_for_cancel()
        if not do_next():
            time.sleep(POLL_SECONDS)


def earn(sampling_seconds: float) -> None:
    """Call this between two steps."""
    global _credit
    _credit = _credit + SHARE_OF_SAMPLING * sampling_seconds if pending() else 0.0
    if _credit >= USUAL_SECONDS:
        start = time.perf_counter()
        do_next()
        _credit -= time.perf_counter() - start
