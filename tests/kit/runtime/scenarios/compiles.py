"""Triton's real compiler, for a card that is not there, while a prompt is waiting."""

import os
import tempfile
from types import SimpleNamespace

os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()

import torch
import triton
from scenario import report

from compile_kit.diagnosis.checks import kernels
from compile_kit.diagnosis.checks.fast_compiler import pretend_to_have
from compile_kit.runtime.kernels import triton_decoder
from compile_kit.runtime.state import runtime
from compile_kit.runtime.triton_compiles import compiling_aside

pretend_to_have("sm_89")
triton.runtime.driver.active.get_current_stream = lambda device: 0


def tries(work):
    """How often it had ended after a try with a prompt waiting, and after one without."""
    ended, counts = [], []

    def task():
        with compiling_aside(SimpleNamespace(type="cuda")):
            ended.append(work())

    runtime.idle.add(task, task, "timing")
    for is_waiting in (True, False):
        runtime.idle.do_next(lambda is_waiting=is_waiting: is_waiting)
        counts.append(len(ended))
    return {"ended": counts}


def launch():
    return tries(lambda: triton_decoder.rms_norm(torch.zeros(1, 64, 2, 2), torch.ones(64), 1e-6, True))


def as_inductor_does():
    return tries(lambda: kernels.compile_kernel("fp16 matmul", "sm_89"))


if __name__ == "__main__":
    report(launch, as_inductor_does)
