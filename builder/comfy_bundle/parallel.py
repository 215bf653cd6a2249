"""A thread pool that Ctrl-C does not have to wait for."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def parallel_map(function: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> list[Outcome]:
    """Outcomes in order. After an error no further item starts, and the first error is raised."""
    queue = iter(list(enumerate(items)))
    outcomes: dict[int, Outcome] = {}
    errors: list[BaseException] = []

    def work() -> None:
        for index, item in queue:
            if errors:
                return
            try:
                outcomes[index] = function(item)
            except BaseException as error:
                errors.append(error)

    # Daemons, unlike concurrent.futures' workers, are not joined at exit while they sit in a stalled read.
    workers = [threading.Thread(target=work, daemon=True) for _ in range(threads)]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            while worker.is_alive():
                worker.join(0.2)
    except BaseException as error:
        errors.append(error)
        raise
    if errors:
        raise errors[0]
    return [outcomes[index] for index in sorted(outcomes)]
