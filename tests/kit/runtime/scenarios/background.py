"""Compiling in another process, with the real Inductor, on the stand-in pager. The parts build on each other."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import sympy
import torch
from paged_model import WIDTH, exact, new_patcher, vram
from scenario import distance, lacking_in_wine

import compile_kit
from compile_kit.runtime import cache, memory, timings, torch_private
from compile_kit.runtime.blocks import call
from compile_kit.runtime.comfyui.models import BlockCompiler
from compile_kit.runtime.compiler import trace
from compile_kit.runtime.compiler.graph import warm_up
from compile_kit.runtime.compiler.program import Program, TensorInput
from compile_kit.runtime.state import WAIT_VARIABLE, runtime

lacking_in_wine()

compiler = runtime.worker
PATCHER = new_patcher()
# As beside a card, Inductor writes no C++.
PATCHER.wrappers["torch.compile"] = BlockCompiler("inductor", options={"disable_cpp_codegen": True})
MILLISECONDS = {"eager": 2.0, "compiled": 1.0}


class Cancelled(BaseException):
    pass


def sample(rows=3):
    x = torch.randn(rows, WIDTH)
    error = distance(PATCHER.sample(x), exact(PATCHER, x))
    state, reason, _ = runtime.last_run.summary()
    return {"error": error, "state": state, "reason": reason, "has_child": bool(compiler.child), "pins": vram.pins}


def milliseconds(work, device, repeats):
    work()
    return MILLISECONDS[work.__name__.lstrip("_")]


def restart():
    torch.compiler.reset()
    runtime.forget_what_was_learnt()


def first_run():
    return sample()


def run_after_a_killed_child():
    while not compiler.child:
        runtime.idle.do_next()
    compiler.child.process.kill()
    compiler.child.process.wait()
    runtime.idle.do_next()
    return sample()


def cancel_while_waiting():
    import comfy.model_management
    import comfy.samplers  # Its shim brings the way to learn of a cancel.

    def cancel_once_waiting():
        if compiler.child and next(looks) > 2:
            raise Cancelled

    looks = iter(range(99))
    with (
        mock.patch.object(call, "waits", lambda: True),
        mock.patch.object(trace.Request, "is_for_background", lambda *_: True),
        mock.patch.object(comfy.model_management, "throw_exception_if_processing_interrupted", cancel_once_waiting),
    ):
        try:
            sample()
        except Cancelled:
            return {"pins": vram.pins, "has_child": bool(compiler.child)}
    return {}


def run_during_which_the_build_arrives():
    with runtime.sampling():
        sample()
        runtime.idle.do_all()
        sample()
        return {"states": list(runtime.run.states)}


def next_run():
    sample()
    runtime.idle.do_all()
    vram.evict(99)
    return sample()


def after_a_restart():
    restart()
    with mock.patch.object(compiler, "submit", side_effect=AssertionError):
        return next_run()


def graph_that_is_slower():
    restart()
    (cache.cache_folder(torch.device("cpu")) / "measured.json").write_text("[damaged")
    with mock.patch.dict(MILLISECONDS, compiled=3.0):
        next_run()
    restart()
    return next_run()


def timings_of_long_calls():
    """For each pair of times: the state, and the blocks that were run only to be timed."""

    def outcome(eager, compiled):
        restart()
        (cache.cache_folder(torch.device("cpu")) / "measured.json").unlink(missing_ok=True)
        with (
            mock.patch.object(timings, "clock_ms", side_effect=[0, eager, 0, compiled]),
            mock.patch.object(timings, "milliseconds", side_effect=milliseconds) as timed,
            mock.patch.dict(MILLISECONDS, eager=eager, compiled=compiled),
        ):
            return [next_run()["state"], timed.call_count]

    return [outcome(9, 5), outcome(90, 50), outcome(90, 89), outcome(90, 95)]


def new_size_whose_child_always_dies():
    first = sample(rows=5)
    with mock.patch.object(runtime.idle, "check_cancel", lambda: compiler.child and compiler.child.process.kill()):
        runtime.idle.do_all()
    return sample(rows=5) | {"first": first["state"]}


def out_of_vram_while_loading():
    """The states of the runs that follow a trace. The graph is on disk, so none may be compiled."""

    def states(failures):
        restart()
        (cache.cache_folder(torch.device("cpu")) / "measured.json").unlink(missing_ok=True)
        errors = itertools.chain(
            [torch.OutOfMemoryError("Allocation on device")] * failures, itertools.repeat(mock.DEFAULT)
        )
        with (
            mock.patch.object(compiler, "submit", side_effect=AssertionError),
            mock.patch.object(torch_private, "load_compiled", wraps=torch_private.load_compiled, side_effect=errors),
        ):
            return [(sample()["state"], runtime.idle.do_all())[0] for _ in range(5)][1:]

    return {"once": states(1), "always": states(99)}


def out_of_vram_while_compiling():
    def fail_instead(job, content):
        job.with_suffix(".error").write_text("CUDA error: out of memory")

    restart()
    with mock.patch.object(compiler, "submit", fail_instead):
        sample(rows=7)
        runtime.idle.do_all()
    failures = [build.failure for builds in runtime.builds.values() for build in builds.values()]
    sample(rows=7)
    runtime.idle.do_all()
    return sample(rows=7) | {"failures": failures}


def waiting_for_room():
    def tries(seconds, *errors):
        work = mock.Mock(side_effect=[*errors, None])
        try:
            memory.once_there_is_room(work, seconds)
        except RuntimeError:
            return f"gave up after {work.call_count}"
        return f"done at {work.call_count}"

    full = RuntimeError("CUDA error: out of memory")
    with mock.patch.object(time, "sleep"):
        return {"tries": [tries(99, full, full), tries(0, full), tries(99, RuntimeError("no driver"))]}


def warm_up_without_a_model():
    seen = {}

    def build(rows, x, handle):
        seen["product"] = list(torch.ops.comfy_bundle.paged_linear(x, handle, 8).shape)
        q = x.view(1, rows, 1, WIDTH)
        seen["blank"] = not x.any()
        torch.ops.comfy_bundle.sage_attention(q, q, q, None, "sageattn", "NHD", False, None, None, None)
        seen["random for attention"] = bool(q.all())

    rows = sympy.Symbol("rows", integer=True)
    tensors = TensorInput((rows, WIDTH), (WIDTH, 1), torch.float32, "cpu"), TensorInput((), (), torch.int64, "cpu")
    state = torch.get_rng_state()
    with mock.patch.object(runtime, "layers", {}):
        warm_up(build, Program((rows, *tensors), {rows: 0}, (), None), [5], torch.device("cpu"))
    return {"seen": seen, "keeps_the_seed": torch.equal(state, torch.get_rng_state())}


def what_timings_and_graphs_are_kept_for():
    cpu, home = torch.device("cpu"), Path(tempfile.mkdtemp())
    shutil.copytree(Path(timings.__file__).parent, home / "runtime")
    (home / "ops.py").write_text("stock")

    def after(change):
        timings.remember(cpu, "question", {"eager": 1.0})
        folder = cache.cache_folder(cpu)
        change()
        runtime.forget_what_was_learnt()
        return {"graphs": cache.cache_folder(cpu) == folder, "timings": bool(timings.recall(cpu, "question"))}

    runtime.forget_what_was_learnt()
    with (
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=str(home)),
        mock.patch.object(cache, "__file__", str(home / "runtime/cache.py")),
        mock.patch.object(runtime, "stock_source", home / "ops.py"),
        mock.patch.object(compile_kit, "__version__"),
        mock.patch.object(torch, "__version__", "2.98"),
    ):
        kept = {
            "another release": after(lambda: setattr(compile_kit, "__version__", "9.0")),
            "another ComfyUI": after(lambda: (home / "ops.py").write_text("faster")),
            "other kernels of ours": after(lambda: (home / "runtime/kernels/triton_int8.py").write_text("")),
            "another torch": after(lambda: setattr(torch, "__version__", "2.99")),
        }
    runtime.forget_what_was_learnt()
    return {"kept": kept}


def killed_comfyui():
    """Its child would soon find that the job is no job, and say so in a file."""
    job = Path(tempfile.mkdtemp(), "a.job")
    code = """
import pathlib, sys, time
from compile_kit.runtime.worker import Worker
compiler = Worker()
compiler.submit(pathlib.Path(sys.argv[1]), b"")
print(compiler.child.process.pid, flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", code, job], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as comfyui:
        child = int(comfyui.stdout.readline())
        was_alive = is_alive(child)
        comfyui.kill()
    while is_alive(child):
        time.sleep(0.05)
    return {"was_alive": was_alive, "finished_its_job": job.with_suffix(".error").exists()}


def is_alive(pid):
    import _winapi

    try:
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    except OSError:
        return False
    try:
        return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(handle)


def whole_life():
    """One part, since Dynamo is reset between parts."""
    steps = (
        *(first_run, run_after_a_killed_child, cancel_while_waiting, run_during_which_the_build_arrives, next_run),
        *(after_a_restart, graph_that_is_slower, timings_of_long_calls, out_of_vram_while_loading),
        *(new_size_whose_child_always_dies, out_of_vram_while_compiling),
    )
    settings_now = {WAIT_VARIABLE: "0", "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp()}
    runtime.cache_folders.clear()
    with (
        mock.patch.dict(os.environ, settings_now),
        mock.patch.object(timings, "milliseconds", milliseconds),
    ):
        return {step.__name__: step() for step in steps}


PARTS = (whole_life, waiting_for_room, warm_up_without_a_model, what_timings_and_graphs_are_kept_for, killed_comfyui)
