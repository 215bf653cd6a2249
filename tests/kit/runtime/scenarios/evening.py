"""Jobs through the stand-in sampler, with the real Dynamo and Inductor: the same bits, a full queue and a full card."""

import asyncio
import os
import shutil
import tempfile
import weakref
import zlib
from contextlib import contextmanager
from unittest import mock

import torch
from background import milliseconds, restart
from paged_model import WIDTH, Block, Model, new_patcher

from compile_kit.runtime import jobs, memory, timings, torch_private
from compile_kit.runtime.cache import cache_folder
from compile_kit.runtime.comfyui import retry
from compile_kit.runtime.comfyui.models import BlockCompiler
from compile_kit.runtime.comfyui.stopwatch import Stopwatch
from compile_kit.runtime.compiler import background
from compile_kit.runtime.state import WAIT_VARIABLE, runtime

CPU = torch.device("cpu")
SETTINGS = {"backend": "inductor", "options": {torch_private.NO_CPP: True}}
PATCHER = new_patcher()
STOCK = PATCHER.clone()
STOCK.model_options = {}
PATCHER.wrappers["torch.compile"] = BlockCompiler(**SETTINGS)
load_compiled = torch_private.load_compiled


def compile_here(job, content):
    job.parent.mkdir(parents=True, exist_ok=True)
    job.write_bytes(content)
    background._compile(job)


def rounding_in_its_own_way(path):
    """As a card's fused kernels do. On the CPU every build would give eager's bits."""
    function, factor = load_compiled(path), 1 + (1 + zlib.crc32(path.stem.encode()) % 50) * 1e-6
    return lambda *inputs: [result * factor for result in function(*inputs)]


def job(seed, rows=3, patcher=PATCHER):
    from comfy.samplers import CFGGuider

    runtime.runs_in_job = 0
    runtime.idle.next_job()
    noise = torch.randn(rows, WIDTH, generator=torch.Generator().manual_seed(seed))
    return CFGGuider(patcher).sample(noise).tolist()


def why():
    return runtime.last_run.summary()[2]


def same_bits():
    """Three jobs first meet no graph, the graph for one size, and the graph for any size."""
    first = {(0, 3): job(0)}
    runtime.idle.do_all()
    first[1, 3] = job(1)
    job(2, rows=5)
    runtime.idle.do_all()
    first[3, 7] = job(3, rows=7)
    facts = {"like_stock": [bits == job(*key, STOCK) for key, bits in first.items()]}
    facts["warm"] = [[job(*key) == bits, why()] for key, bits in first.items()]
    restart()
    with mock.patch.object(runtime.worker, "submit", side_effect=AssertionError):
        facts["restarted"] = [[job(*key) == bits, why()] for key, bits in reversed(first.items())]
        restart()
        with mock.patch.object(memory, "spare", return_value=0):
            facts["no room to compare"] = job(3, 7) == first[3, 7]
    return facts


def new_length_after_a_restart():
    restart()
    with mock.patch.object(runtime.worker, "submit", side_effect=AssertionError):
        job(50, rows=9)
        runtime.idle.do_all()
        return [job(51, rows=11) and why(), runtime.failure]


def passing_troubles():
    """For each, whether a job that has run compiled gives its first bits afterwards."""
    job(59)
    runtime.idle.do_all()
    first = job(60)
    with running_out(lambda: runtime.run.is_fast):
        job(60)
    runtime.too_tight.clear()
    facts = {"out of VRAM": job(60) == first and why() == ""}
    (cache_folder(CPU) / "jobs.db").write_bytes(b"damaged" * 999)
    restart()
    first = job(61)
    runtime.idle.do_all()
    facts["damaged jobs.db"] = job(61) == first and why() == "same-job"
    shutil.rmtree(cache_folder(CPU))
    job(62)
    runtime.idle.do_all()
    first = job(63)
    restart()
    return facts | {"deleted cache": job(63) == first and why() == ""}


def queued(first_seed, waiting, lengths=range(4, 10)):
    """With no sizes known to vary, and no idle time. A graph is expected to save 0.24 s of each job."""
    restart()
    for sizes in cache_folder(CPU).glob("*.sizes"):
        sizes.unlink()
    with (
        mock.patch.object(Stopwatch, "seconds", return_value=2.0),
        mock.patch.object(runtime.idle, "jobs_ahead", lambda: waiting),
    ):
        found = [job(seed, rows) and why() for seed, rows in enumerate(lengths, first_seed)]
    traces = runtime.idle.pending().get("tracing", 0)
    runtime.idle.do_all()
    return [found, traces]


def full_queue():
    return {"3 waiting": queued(100, 3), "100 waiting": queued(200, 100)}


def blocks_that_read_their_number():
    """By ComfyUI's usual key, and by one of their own. 20 jobs repay a trace for three blocks, but not for one."""

    def queued_with(key, first_seed):
        def counting(model, x, options):
            for number, block in enumerate(model.blocks):
                x = block(x, options | {key: number})
            return x

        def reading(block, x, options):
            return forward(block, x, options) if options[key] >= 0 else x

        with mock.patch.object(Model, "forward", counting), mock.patch.object(Block, "forward", reading):
            return queued(first_seed, 20, [3] * 5)[0]

    forward = Block.forward
    return {"block_index": queued_with("block_index", 700), "depth": queued_with("depth", 800)}


def names_of_odd_tensors():
    """Each beside a plain copy of its values."""
    values = torch.arange(20000.0)
    with torch.inference_mode(False):
        learnt = torch.ones(3, requires_grad=True)
    odd = [values[::2], values[5::2][:1], values[7], values[:0], values.view(100, -1).T, values[9].expand(4), learnt]
    odd += [values.bfloat16(), values.long(), (values * 1j).conj()]
    plain = [torch.tensor(each.resolve_conj().tolist(), dtype=each.dtype) for each in odd]
    return [[jobs.name_of(tensor, None) for tensor in pair] for pair in zip(odd, plain, strict=True)]


def prompt_during_a_trace():
    restart()
    job(300)
    looks = []
    runtime.idle.do_next(lambda: looks.append(None) or len(looks) > 20)
    facts = {"looks": len(looks), "left": runtime.idle.pending(), "next job is right": job(301) == job(301, 3, STOCK)}
    runtime.idle.do_all()
    return facts | {"afterwards": job(302) and why()}


def cancel_while_a_repeated_job_is_traced():
    import comfy.model_management as management

    def cancel_in_a_trace():
        if runtime.is_tracing:
            raise management.InterruptProcessingException

    job(310)
    runtime.idle.do_all()
    first, facts = job(311), []
    restart()
    with mock.patch.object(management, "throw_exception_if_processing_interrupted", cancel_in_a_trace):
        try:
            job(311)
        except management.InterruptProcessingException:
            facts.append("cancelled")
    return [*facts, job(311) == first, why()]


@contextmanager
def running_out(is_too_much):
    """In the second step, after a patch has drawn a random number in each block's call."""
    calls = []

    def step(wrappers, x, options):
        x = x + torch.rand(())
        calls.append(weakref.ref(x))
        if is_too_much() and len(calls) > 1:
            raise torch.OutOfMemoryError
        return stock(wrappers, x, options)

    stock = PATCHER.through
    torch.manual_seed(0)
    with mock.patch.object(PATCHER, "through", step):
        yield calls


def full_card():
    facts = {}
    with running_out(bool), mock.patch.dict(PATCHER.wrappers, clear=True):
        expected = job(400)
    with mock.patch.object(memory, "spare", return_value=10 * 2**30) as spare:
        for name, seed in (("runs out", 400), ("same job", 400), ("next job", 401)):
            with running_out(lambda: runtime.run.is_fast) as calls:
                facts[name] = [job(seed) == expected, len(calls), why()]
        spare.return_value *= 2
        facts["with more room"] = job(402) and why()
    with running_out(lambda: True) as calls:
        try:
            job(403)
        except torch.OutOfMemoryError:
            facts["stock fails too"] = len(calls)
    runtime.too_tight.clear()
    restart()
    job(404)
    runtime.idle.do_all()
    with mock.patch.object(memory, "spare", return_value=memory.MARGIN):
        facts["no room to compare"] = [job(405) == job(405, 3, STOCK), job(406) and why()]
    return facts


def waits_for_the_card():
    return mock.patch.object(memory, "_wait_for", return_value=None)


def pool_in_pieces():
    """A second step has room only if the card is waited for. The second job is planned as stock, for lack of room."""
    facts, held = [], []
    with running_out(bool), mock.patch.dict(PATCHER.wrappers, clear=True):
        expected = job(450)
    runtime.eager_ms.clear()
    with mock.patch.object(memory, "spare", return_value=2**30), waits_for_the_card() as waited:
        for seed in (450, 451):
            with (
                running_out(lambda: len(calls) % 2 == 0 and not waited.called) as calls,
                mock.patch.object(retry, "clean_up", lambda: held.append(calls[-1]() is not None)),
            ):
                facts.append([job(seed) == expected, len(calls)])
            waited.reset_mock()
        timed = any(runtime.eager_ms.values())
        job(452)
    runtime.too_tight.clear()
    return {"jobs": facts, "kept as eager's time": timed, "a later job waits": waited.called, "held": held}


def allocation_recorder():
    """Whether it is on in each call of the model. The second job runs out of VRAM, as a cast buffer says it."""
    from comfy import model_prefetch

    def step(*given):
        seen.append(model_prefetch.malloc_graph_enabled("cuda"))
        if len(seen) == 3:
            raise RuntimeError("VRAM grow failed: 308503552 bytes")
        return stock(*given)

    seen, stock = [], PATCHER.through
    with mock.patch.object(PATCHER, "through", step):
        job(600)
        job(601)
    runtime.too_tight.clear()
    with mock.patch.object(runtime.worker, "child", mock.Mock()):
        return {"calls": seen, "beside the compiling process": model_prefetch.malloc_graph_enabled("cuda")}


def evictable_weights():
    """Of a model with a clone, one without dynamic VRAM, and one that has been deleted."""
    loaded = [PATCHER, PATCHER.clone(), new_patcher().clone(disable_dynamic=True), None]
    with (
        mock.patch("comfy.model_management.loaded_models", return_value=loaded),
        mock.patch.object(type(PATCHER), "loaded_size", return_value=7),
    ):
        return [runtime.evictable(torch.device(kind)) for kind in ("cpu", "cuda")]


def vram_of_an_eager_block():
    """It must not run while the graph's copies of its weights are held."""
    restart()
    held, forward = [], Block.forward

    def looking(block, *args):
        held.append(block.first._comfy_bundle_slot.weight is not None)
        return forward(block, *args)

    with mock.patch.object(Block, "forward", looking):
        job(500)
    runtime.idle.do_all()
    return held


def another_node_beside_the_compiling_process():
    import execution

    def decode():
        if runtime.worker.child:
            raise RuntimeError("CUDA error: out of memory")
        return torch.nn.Identity()("picture")

    child = runtime.worker.child = mock.Mock()
    with waits_for_the_card() as waited:
        result = asyncio.run(execution.get_output_data("prompt", "node", decode))
    facts = [result, child.kill.called, runtime.worker.only_when_idle, waited.called]
    runtime.worker.only_when_idle = runtime.worker.is_held = False
    return facts


def evening():
    """One part, since Dynamo is reset between parts."""
    steps = (same_bits, new_length_after_a_restart, full_queue, prompt_during_a_trace, full_card, allocation_recorder)
    steps += (evictable_weights, vram_of_an_eager_block, passing_troubles, cancel_while_a_repeated_job_is_traced)
    steps += (blocks_that_read_their_number, names_of_odd_tensors, pool_in_pieces)
    restart()
    with (
        mock.patch.dict(os.environ, {WAIT_VARIABLE: "0", "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp()}),
        mock.patch.dict(PATCHER.model_options, torch_compile_kwargs=SETTINGS),
        mock.patch.object(timings, "milliseconds", milliseconds),
        mock.patch.object(runtime.worker, "submit", compile_here),
        mock.patch.object(torch_private, "load_compiled", rounding_in_its_own_way),
    ):
        return {step.__name__: step() for step in (*steps, another_node_beside_the_compiling_process)}


PARTS = (evening,)
