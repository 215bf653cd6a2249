"""Times the calls of a model, and makes the record of a run."""

import statistics
import time
from collections.abc import Hashable
from typing import Any

import torch

from compile_kit.runtime.state import Run, RunRecord, runtime
from compile_kit.runtime.torch_private import tensors_in


class Stopwatch:
    """A wrapper for `apply_model`. It never waits for the card during the run."""

    def __init__(self) -> None:
        self._marks: list[tuple[Any, Any]] = []
        self._inputs: set[Hashable] = set()

    def __call__(self, executor: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        self._inputs.add(tuple((tensor.shape, tensor.dtype) for tensor in tensors_in([x, args, kwargs])))
        start = self._mark(x.device)
        result = executor(x, *args, **kwargs)
        self._marks.append((start, self._mark(x.device)))
        return result

    @staticmethod
    def _mark(device: Any) -> Any:
        if device.type != "cuda":
            return time.perf_counter()
        return torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))

    def median_ms(self) -> float | None:
        """The first call also loads the model, so it counts only if there is no other."""
        times = []
        for start, end in self._marks[1:] or self._marks:
            if isinstance(end, float):
                times.append(1000 * (end - start))
            else:
                end.synchronize()
                times.append(start.elapsed_time(end))
        return statistics.median(times) if times else None

    def seconds(self) -> float:
        return (self.median_ms() or 0) * len(self._marks) / 1000

    def record(self, run: Run, model: Any, patches: Hashable, finished: bool) -> RunRecord:
        """A time is compared only with that of the same model and `patches`, on inputs of the same sizes."""
        state, reason, why = run.summary()
        step_ms, eager_ms, is_first_call = self.median_ms(), None, len(self._marks) == 1
        if step_ms and finished and not is_first_call:
            known, work = runtime.eager_ms.setdefault(model, {}), (patches, frozenset(self._inputs))
            if "compiled" in run.states or any(run.plan.kernels.values()):
                eager_ms = known.get(work)
            elif not runtime.is_retrying:  # That waits for the card, and would flatter later runs.
                known[work] = step_ms
        name = type(model).__name__
        return RunRecord(name, state, reason, run.attention(), step_ms, eager_ms, finished, why, is_first_call)
