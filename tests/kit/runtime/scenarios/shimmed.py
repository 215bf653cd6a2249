"""The shims on the stand-in pager and the stand-in Sage."""

import copy
import sys
from contextlib import suppress
from unittest import mock

import background
import changing
import evening
import kernels
import overflows
import torch
from attention import compiled_sage
from paged_model import WIDTH, compile_each_block, exact, manual_cast, new_patcher, node, vram
from scenario import distance, graphs, reinstall, report

from compile_kit.runtime import shims
from compile_kit.runtime.comfyui import probes
from compile_kit.runtime.state import runtime

with torch.inference_mode():
    X = torch.randn(3, WIDTH)


class Cancelled(BaseException):
    pass


def error_of(patcher, **options):
    return distance(patcher.sample(X, **options), exact(patcher, X, options.get("patch")))


def through_changes(patcher):
    errors = {"first run": error_of(patcher), "resident": error_of(patcher)}
    for change, capacity, lora in (
        ("eviction", 5, 0),
        ("lora, evicted", 5, 0.1),
        ("lora", 99, 0.1),
        ("no lora", 99, 0),
    ):
        vram.evict(capacity)
        patcher.lora = lora
        errors[change] = max(error_of(patcher), error_of(patcher))
    return {"errors": errors, "pins": vram.pins, "dynamic": patcher.is_dynamic()}


def stock_node():
    return through_changes(node(new_patcher()))


def stock_node_on_foreign_layers():
    class Linear(manual_cast.Linear):
        pass

    return through_changes(node(new_patcher(Linear)))


def plain_compile():
    return through_changes(compile_each_block(new_patcher(), fullgraph=True))


def casts_disabled_by_another_node():
    import comfy.ops

    patcher = compile_each_block(new_patcher(), fullgraph=True)
    for name in ("cast_bias_weight", "uncast_bias_weight"):
        setattr(comfy.ops, name, torch.compiler.disable(getattr(comfy.ops, name)))
    return through_changes(patcher)


def operators_in_inductor():
    """Inductor itself, as beside a card: the handles on the CPU must not make it write C++."""
    options = {"disable_cpp_codegen": True}
    return through_changes(compile_each_block(new_patcher(), fullgraph=True, options=options))


def later_steps_of_one_run():
    """What can happen to the weights between two steps, with no load to announce it."""
    import comfy.ops

    patcher = node(new_patcher())
    layer = patcher.model.diffusion_model.blocks[1].first
    patcher.sample(X)
    errors, casts = {}, {}

    def step(name):
        with mock.patch.object(comfy.ops, "cast_modules_with_vbar", wraps=comfy.ops.cast_modules_with_vbar) as cast:
            errors[name] = distance(patcher.step(X), exact(patcher, X))
        casts[name] = sum(len(call.args[0]) for call in cast.call_args_list)

    step("resident")
    for name, capacity in (("evicted and mapped anew", 99), ("partly evicted", 5), ("all evicted", 0), ("back", 99)):
        vram.evict(capacity)
        step(name)
        step(f"{name}, next step")
    layer.weight.neg_()
    layer._v_signature = None
    step("marked for upload")
    layer.weight.neg_()
    layer.weight_function = [torch.neg]
    step("weight function added")
    return {"errors": errors, "casts": casts, "pins": vram.pins}


def later_steps_with_an_unknown_aimdo():
    from comfy_aimdo import model_vbar

    fault = model_vbar.vbar_fault
    try:
        with mock.patch.object(model_vbar, "vbar_fault", lambda alloc, stream=None: fault(alloc)):
            reinstall(probes.RESIDENT_WEIGHTS)
            return later_steps_of_one_run()
    finally:
        reinstall(probes.RESIDENT_WEIGHTS)


def patch_attached_later():
    patcher = node(new_patcher())
    patcher.sample(X)
    return {"error": error_of(patcher, patch=torch.neg)}


def patch_that_runs_another_paged_model():
    patcher, other = node(new_patcher()), new_patcher()
    vram.evict(0)
    patcher.lora = 0.1
    result = patcher.sample(X, patch=torch.compiler.disable(other.sample))
    return {"error": distance(result, exact(patcher, X, lambda hidden: exact(other, hidden)))}


def block_with_its_own_forward():
    patcher = node(new_patcher())
    block = patcher.model.diffusion_model.blocks[-1]
    stock = block.forward
    own = block.forward = lambda x, options: -stock(x, options)
    return {"error": distance(-patcher.sample(X), exact(patcher, X)), "restored": block.forward is own}


def model_that_prefetches():
    import comfy.model_prefetch
    import comfy.ops

    patcher = node(new_patcher())
    for block in patcher.model.diffusion_model.blocks:
        layers = list(block.children())
        block.register_forward_pre_hook(
            lambda *_, layers=layers: comfy.ops.cast_modules_with_vbar(layers, None, None, None, True) and None
        )
        block.register_forward_hook(
            lambda *_, layers=layers: comfy.model_prefetch.cleanup_prefetched_modules(0, layers)
        )
    return through_changes(patcher)


def cancel_inside_a_block():
    @torch.compiler.disable
    def cancel(hidden):
        raise Cancelled

    patcher = node(new_patcher())
    try:
        patcher.sample(X, patch=cancel)
    except Cancelled:
        pins = vram.pins
        vram.evict(5)
        return {"pins": pins, "error": error_of(patcher)}
    return {}


def uncompiled_clone():
    patcher = new_patcher()
    node(patcher).sample(X)
    vram.evict(5)
    before = graphs()
    return {"error": error_of(patcher), "new_graphs": graphs() - before}


def copied_model():
    patcher = new_patcher()
    patcher.sample(X)
    vram.evict(0)
    twin = copy.deepcopy(patcher)
    for parameter in twin.model.parameters():
        parameter.neg_()
    return {"error": error_of(compile_each_block(twin, fullgraph=True))}


def cpu_function():
    def function(x):
        return (x.sin() * 2).cumsum(0)

    error = distance(torch.compile(function, fullgraph=True)(X), function(X))
    return {"error": error, "suppress_errors": torch._dynamo.config.suppress_errors}


def graph_that_still_needs_cpp():
    from torch._inductor import exc, graph

    from compile_kit.runtime.compiler import cpu_graphs

    def attempt(error):
        torch.compiler.reset()
        with (
            mock.patch.object(cpu_graphs, "_devices_of", return_value={"cpu", "cuda"}),
            mock.patch.object(graph.GraphLowering, "compile_to_module", side_effect=error),
        ):
            try:
                return distance(torch.compile(lambda x: x.cos() + 3)(X), X.cos() + 3)
            except Exception as raised:
                return str(raised)

    return {"cpp": attempt(exc.CppCompileError(["cl"], "no omp.h")), "other": attempt(ValueError("another fault"))}


def cuda_graphs():
    from torch._dynamo.utils import counters

    for settings in ({"backend": "cudagraphs"}, {"options": {"triton.cudagraphs": True, "disable_cpp_codegen": True}}):
        torch.compile(lambda x: x.exp(), **settings)(X)
    # On the CPU torch counts a skip each time that it would have recorded a graph.
    return {"attempts": counters["inductor"]["cudagraph_skips"]}


def sage():
    return compiled_sage()


def sage_with_any_size():
    return compiled_sage(layout="NHD", dynamic=True, sm_scale=0.3)


def sage_masked():
    return compiled_sage(attn_mask=torch.ones(12, 12).tril().bool())


def sage_with_unsupported_head_size():
    return compiled_sage(head_size=48, layout="NHD")


def sage_after_vram_ran_out():
    full = mock.Mock(side_effect=RuntimeError("CUDA error: out of memory"))
    q = torch.randn(1, 2, 12, 64)
    with mock.patch.dict(runtime.sage_kernels, sageattn=full), suppress(RuntimeError):
        torch.ops.comfy_bundle.sage_attention(q, q, q, None, "sageattn", "HND", False, None, None, None)
    assert full.called
    return compiled_sage()


def sage_2_kernel_by_name():
    import sageattention

    stock = sageattention.sageattn.__wrapped__

    def triton_kernel(q, k, v, tensor_layout="HND", quantization_backend="triton", is_causal=False, attn_mask=None):
        return stock(q, k.clone(), v, tensor_layout, is_causal)

    sageattention.sageattn, sageattention.sageattn_qk_int8_pv_fp16_triton = stock, triton_kernel
    reinstall(shims.SAGE)
    return compiled_sage(kernel="sageattn_qk_int8_pv_fp16_triton")


def queue_of_a_comfyui_whose_sampler_has_moved():
    """It takes features out, so it comes last."""
    import execution

    del sys.modules["comfy.samplers"]
    reinstall(probes.RUNS)
    with mock.patch("importlib.util.find_spec", return_value=None):
        execution.PromptQueue().get()
    return {}


if __name__ == "__main__":
    report(
        *(stock_node, stock_node_on_foreign_layers, plain_compile, operators_in_inductor, model_that_prefetches),
        *(later_steps_of_one_run, later_steps_with_an_unknown_aimdo),
        *(patch_attached_later, patch_that_runs_another_paged_model, block_with_its_own_forward),
        *(cancel_inside_a_block, uncompiled_clone, copied_model),
        *(casts_disabled_by_another_node, cpu_function, graph_that_still_needs_cpp, cuda_graphs),
        *overflows.PARTS,
        *(sage, sage_with_any_size, sage_masked, sage_with_unsupported_head_size, sage_after_vram_ran_out),
        sage_2_kernel_by_name,
        *changing.PARTS,
        *background.PARTS,
        *evening.PARTS,
        *kernels.PARTS,
        queue_of_a_comfyui_whose_sampler_has_moved,
    )
