"""What makes the fast launcher fast, without a card: its compiling process, and our own Triton kernels."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from compile_kit.diagnosis.checks.result import CheckFailed, Result, attempt, skipped
from compile_kit.install.manifest import Manifest
from compile_kit.matched_set.compatibility import is_amd, shared_memory
from compile_kit.versions import release

FAULT = "shim-broken"
# The oldest that these checks have run on. On any torch, a kernel or graph that fails is left out.
FIRST_TORCH = "2.11"
# The largest of any model, which need the most shared memory.
LARGEST_HEAD = 256


def check_compiler(manifest: Manifest, others: Iterator[Result]) -> Iterator[Result]:
    """The `others` run while the compiling process works, and before this one pretends to have a card."""
    nvidia = [gpu for gpu in manifest.gpus if not is_amd(gpu)]
    if not nvidia:
        yield from others
        return
    step, reason = partial(next, _compiler_steps(nvidia)), _why_untried()
    begun = skipped("fast-compiler", reason) if reason else attempt("fast-compiler", step, FAULT)
    if begun.status != "passed":
        yield begun
    yield from others
    if begun.status == "passed":
        yield attempt("fast-compiler", step, FAULT)


def _compiler_steps(gpus: list[str]) -> Iterator[str]:
    """A generator, so that an import which fails is the first step's failure."""
    from compile_kit.diagnosis.checks import fast_compiler

    yield from fast_compiler.steps(max(gpus, key=lambda gpu: int(gpu.removeprefix("sm_"))))


def check_kernels(root: Path, manifest: Manifest) -> Iterator[Result]:
    for gpu in manifest.gpus:
        if reason := _why_untried():
            yield skipped(f"fast-kernels-{gpu}", reason)
        else:
            yield attempt(f"fast-kernels-{gpu}", partial(_compile, gpu), FAULT)


def _why_untried() -> str:
    if not find_spec("torch") or not find_spec("triton"):
        return "it needs torch and Triton"
    is_old = release(version("torch")) < release(FIRST_TORCH)
    return f"without a card, the fast path can be tried only from torch {FIRST_TORCH} on" if is_old else ""


def _compile(gpu: str) -> str:
    import torch

    from compile_kit.diagnosis.checks.kernels import compile_launches, triton_target
    from compile_kit.runtime.kernels import int8, triton_decoder, triton_int8, triton_repair

    limit = shared_memory(gpu)
    tiles = int8.TILES if not is_amd(gpu) and triton_target(gpu).arch >= int8.FIRST_ARCHITECTURE else {}

    def launch() -> None:
        q = torch.zeros(1, 70, 2, LARGEST_HEAD, dtype=torch.float16)
        triton_repair.repair(q, q, q, q, q.clone(), 1.0, torch.zeros(2, dtype=torch.int32), 2)
        if not is_amd(gpu):
            picture, gains = torch.zeros(1, 128, 8, 8, dtype=torch.float16), torch.ones(128)
            triton_decoder.rms_norm(triton_decoder.group_norm(picture, 32, gains, gains, 1e-6, True), gains, 1e-6, True)
            triton_decoder.swiglu(q)
        x, weight = torch.zeros(70, int8.WIDEST_ROW, dtype=torch.float16), torch.zeros(32, int8.WIDEST_ROW).char()
        for tile in tiles:
            triton_int8.linear(x, weight, torch.ones(32), x[0, :32], "gelu_tanh", triton_int8.Tile(*int8.TILES[tile]))

    kernels = {kernel.hash: kernel for kernel in compile_launches(gpu, launch)}
    largest = max(kernels.values(), key=lambda kernel: kernel.metadata.shared)
    needed = largest.metadata.shared
    if needed > limit:
        raise CheckFailed(f"{largest.name} needs {needed:,} bytes of shared memory, and {gpu} has {limit:,}", FAULT)
    return f"{len(kernels)} kernels compiled for {gpu}, within {needed:,} of its {limit:,} bytes of shared memory"
