"""Our Triton kernels in Triton's interpreter, and the choice between attention kernels."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import torch
from scenario import distance

from compile_kit.runtime import memory, timings
from compile_kit.runtime.cache import cache_folder
from compile_kit.runtime.comfyui.attention import override
from compile_kit.runtime.kernels import attention, finite, int8, triton_decoder, triton_int8
from compile_kit.runtime.kernels.triton_repair import repair
from compile_kit.runtime.state import runtime

CPU = torch.device("cpu")


def int8_kernels():
    """Against the same layer in floats, with rows and columns that fill no tile."""
    four = torch.tensor([[1.0, 1, 1, -1], [1, 1, -1, 1], [1, -1, 1, 1], [-1, 1, 1, 1]])
    turn = torch.kron(torch.kron(four, four), torch.kron(four, four)) / 16
    weight, scales, bias = torch.randint(-127, 128, (70, 512)).char(), torch.rand(70) / 999, torch.randn(70).half()
    activations = {
        "": lambda x: x,
        "gelu_tanh": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
        "swiglu": lambda x: torch.nn.functional.silu(x[:, :512]) * x[:, 512:],
    }
    errors = {}
    for act, function in activations.items():
        x = torch.randn(5, 1024 if act == "swiglu" else 512).half()
        got = triton_int8.linear(x, weight, scales, bias, act, triton_int8.Tile(*int8.TILES["shallow"]))
        turned = (function(x.float()).reshape(5, 2, 256) @ turn).reshape(5, 512)
        errors[act] = distance(got, turned @ (weight * scales[:, None]).T + bias)
    return {"errors": errors}


def repair_kernel():
    q, (k, v) = torch.randn(1, 70, 4, 24), torch.randn(2, 1, 45, 2, 24)
    exact, counts = finite.exact_attention(q, k, v, None, False, 0.3), torch.zeros(2, dtype=torch.int32)
    found = exact.clone()
    found[0, 2, 1, 5], found[0, 69, 3], found[0, 0, 0] = torch.nan, torch.inf, 7.0
    for call in (1, 2):
        repair(q, k, v, found, found, 0.3, counts, call)
    kept, found[0, 0, 0] = bool((found[0, 0, 0] == 7).all()), exact[0, 0, 0]
    return {"error": distance(found, exact), "finite_rows_kept": kept, "repaired_calls": int(counts[1])}


def repair_kernel_that_fails():
    """Each failure meets two results with a NaN."""

    class OnACard(torch.Tensor):
        is_cuda = True

    q, k, v = torch.randn(3, 1, 6, 2, 8)
    exact, tries, errors = finite.exact_attention(q, k, v, None, False, None), {}, []
    for failure in ("CUDA error: out of memory", "no kernel image is available"):
        failing = mock.Mock(side_effect=RuntimeError(failure))
        with mock.patch(f"{repair.__module__}.repair", failing), mock.patch.dict(runtime.refusals):
            for _ in range(2):
                found = finite.repaired(finite.SAGE, exact * torch.nan, (q.as_subclass(OnACard), k, v), None)
                errors.append(distance(found, exact))
        tries[failure] = failing.call_count
    finite.collect()
    return {"tries": tries, "error": sum(errors)}


def decoder_kernels():
    """In 16 bits, ours and torch's against 32. The sizes fill no tile, and the mean is far from zero."""
    functional, x, (gains, shifts) = torch.nn.functional, torch.randn(2, 96, 2, 17, 16) + 4, torch.randn(2, 96).half()

    def like_wan(x):
        return functional.silu(functional.normalize(x, dim=1) * 96**0.5 * gains.to(x).view(-1, 1, 1, 1))

    pairs = {
        "rms": (lambda x: triton_decoder.rms_norm(x, gains, 1e-26, True), like_wan),
        "group": (
            lambda x: triton_decoder.group_norm(x, 32, gains, shifts, 1e-6, True),
            lambda x: functional.silu(functional.group_norm(x, 32, gains.to(x), shifts.to(x), 1e-6)),
        ),
        "bias": (lambda x: triton_decoder.with_bias(x, shifts), lambda x: x + shifts.to(x).view(-1, 1, 1, 1)),
        "edges": (triton_decoder.with_reflected_edges, lambda x: functional.pad(x, (1, 1, 1, 1, 0, 0), "reflect")),
    }
    errors = {name: [distance(way(x.half()), ways[1](x)) for way in ways] for name, ways in pairs.items()}
    tokens = torch.randn(2, 3, 2 * 2100)
    gated = (triton_decoder.swiglu(tokens.half()), _swiglu(tokens.half()))
    errors["swiglu"] = [distance(result, _swiglu(tokens)) for result in gated]
    last = [ours(x[:1, :, :, :3]).is_contiguous(memory_format=torch.channels_last_3d) for ours, _ in pairs.values()]
    return {"errors": errors, "channels_last": last, "no_frames": pairs["rms"][0](x[:, :, :0]).shape}


def _swiglu(tokens):
    gates, values = tokens.flatten(0, 1).chunk(2, 1)
    return torch.nn.functional.silu(gates) * values


def _exact(q, k, v, scale):
    return finite.exact_attention(q.float(), k.float(), v.float(), None, False, scale).to(q.dtype)


def _fails_on_large_values(q, k, v, scale):
    return _exact(q, k, v.clamp(-9, 9), scale)


KERNELS = {
    "PyTorch": (_exact, 10.0),
    "comfy-kitchen": (_exact, 9.9),
    "PyTorch cuDNN": (_exact, 6.0),
    "Sage": (_fails_on_large_values, 3.0),
    "wrong": (lambda q, *rest: -_exact(q, *rest), 1.0),
    "refusing": (lambda *inputs: 1 / 0, 1.0),
}


@contextmanager
def _a_card():
    def milliseconds(work, *rest):
        clock.now = 0.0
        work()
        return clock.now or 10.0

    def timed(name, kernel, time):
        def run(q, k, v, scale):
            clock.now += time
            return kernel(q, k, v, scale)

        return run

    clock = SimpleNamespace(now=0.0)
    kernels = {name: timed(name, *described) for name, described in KERNELS.items()}
    runtime.forget_what_was_learnt()
    with (
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=tempfile.mkdtemp()),
        mock.patch.multiple(attention, KERNELS=kernels, SMALLEST_WORK=0, _stock=_exact),
        mock.patch.object(timings, "milliseconds", milliseconds),
    ):
        yield
        runtime.idle.do_all()


def _attend(size=1.0, steps=600, tokens=64, earlier=None, **options):
    def attention_pytorch(q, k, v, heads, **options):
        return _exact(*(tensor.unflatten(-1, (heads, -1)) for tensor in (q, k, v)), None).flatten(2)

    q, k, v = torch.randn(3, 1, tokens, 32).half()
    with runtime.sampling(steps) as run:
        run.earlier = earlier
        got = override(attention_pytorch, q, k, v * size, 2, **options)
    assert distance(got, attention_pytorch(q, k, v * size, 2)) < 0.001
    return {used.name: used.fallbacks for used in run.attention()}


def choice_of_attention():
    with _a_card():
        used = {"first run": _attend()}
        runtime.idle.do_all()
        used |= {"after idle time": _attend(), "large values": _attend(99.0)}
        used |= {"model wants exact": _attend(low_precision_attention=False), "masked": _attend(mask=torch.ones(1))}
        runtime.forget_what_was_learnt()
        used["after a restart"] = _attend()
    with _a_card():
        used["long first run"] = _attend(steps=5000)
        used["new prompt length"] = _attend(steps=1, tokens=90)
    with _a_card(), mock.patch.object(runtime.idle, "jobs_ahead", lambda: 9):
        used["first of ten"] = _attend(steps=200)
    with _a_card():
        used["one at a time"] = [list(_attend(steps=300)) for _ in range(3)]
    with _a_card():
        _attend(steps=1)
        earlier = runtime.last_run.plan
        runtime.idle.do_all()
        used["job that has run before"] = _attend(earlier=earlier)
    return {"used": used}


def timing_on_a_full_card():
    used = {}
    for name, answer in (("spare", memory.MARGIN), ("is_spilling", True)):
        with _a_card():
            with mock.patch.object(memory, name, return_value=answer):
                used[name] = [list(_attend(steps=5000))]
                runtime.idle.do_all()
            used[name] += [bool(runtime.timings[CPU]), list(_attend(steps=5000))]
    return {"used": used}


def trials_and_the_recorder():
    """For each call of Sage, whether ComfyUI's allocation recorder was paused."""
    pauses, seen = [], []

    @contextmanager
    def pause():
        assert not pauses, "it does not count its pauses"
        pauses.append(None)
        yield
        pauses.clear()

    def sage(*inputs):
        seen.append(bool(pauses))
        with memory.outside_recorder():
            return kernel(*inputs)

    with _a_card(), mock.patch("comfy.model_prefetch.pause_malloc_graph", pause, create=True):
        kernel, attention.KERNELS["Sage"] = attention.KERNELS["Sage"], sage
        _attend(steps=5000)
    return {"paused": seen}


def starts_after_crashes():
    """The attention of each start. A crash leaves the cache as it was during Sage's call."""

    def start(crashes=False):
        runtime.forget_what_was_learnt()
        folder, copy = cache_folder(CPU), tempfile.mkdtemp()

        def sage(*inputs):
            shutil.copytree(folder, copy, dirs_exist_ok=True) if not os.listdir(copy) else None
            return kernel(*inputs)

        attention.KERNELS["Sage"] = sage
        used = list(_attend(steps=5000))
        if crashes:
            shutil.copytree(copy, folder, dirs_exist_ok=True)
        return "crash" if crashes else used[0]

    with _a_card():
        kernel = attention.KERNELS["Sage"]
        return {"used": [start(crashes) for crashes in (1, 0, 0, 1, 0, 1, 0, 0)]}


PARTS = (
    *(int8_kernels, repair_kernel, repair_kernel_that_fails, decoder_kernels, choice_of_attention),
    *(timing_on_a_full_card, trials_and_the_recorder, starts_after_crashes),
)
