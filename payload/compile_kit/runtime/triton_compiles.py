"""Triton takes up to two seconds for a kernel, and cannot be stopped. A prompt must not wait for that."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any
from unittest import mock

from compile_kit.runtime.features import Function
from compile_kit.runtime.state import runtime


@contextmanager
def compiling_aside(device: Any) -> Iterator[None]:
    """In here an idle task can give way while a kernel compiles, be it for a launch or for Inductor."""
    if device.type != "cuda" or not find_spec("triton"):
        yield
        return
    import triton

    def with_launcher(compile_kernel: Function) -> Any:
        kernel = compile_kernel()
        triton.runtime.driver.active.launcher_cls(kernel.src, kernel.metadata)  # Up to Triton 3.6, a C compile.
        return kernel

    def compile_aside(*args: Any, stock: Function = triton.compile, **kwargs: Any) -> Any:
        return runtime.idle.aside(partial(stock, *args, **kwargs)).result()

    executor = SimpleNamespace(submit=lambda work: runtime.idle.aside(partial(with_launcher, work)))
    with (
        getattr(triton, "AsyncCompileMode", nullcontext)(executor),
        mock.patch.object(triton, "compile", compile_aside),
    ):
        yield
