"""What only a card can show. CXX names no program, and the allocator is the test's choice."""

import subprocess
import sys

from compile_kit.runtime import shims

shims.install()

import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402
from scenario import distance, report  # noqa: E402
from torch._inductor import metrics  # noqa: E402


def compiled_against_eager(function, *inputs, **settings):
    metrics.reset()
    results = torch.compile(function, fullgraph=True, **settings)(*(tensor.clone() for tensor in inputs))
    errors = [distance(*pair) for pair in zip(results, function(*inputs), strict=True)]
    return {"error": max(errors), "kernels": metrics.generated_kernel_count}


def mixed_devices():
    def function(x, positions):
        positions.add_(1)
        angles = torch.outer(positions, 1 / 100 ** torch.linspace(0, 1, 64)).cos()
        result = (x * angles.to(x.device)).tanh() + positions.max()
        return result, result.sum(0).cpu() * 2, positions

    return compiled_against_eager(function, torch.randn(32, 64, device="cuda"), torch.arange(32.0))


def mixed_devices_with_any_size():
    def function(x, gain):
        return (x.sin() * (gain.exp() / x.shape[0]),)

    return compiled_against_eager(function, torch.randn(32, 64, device="cuda"), torch.tensor(0.5), dynamic=True)


def cuda_graphs(**settings):
    from torch._inductor.cudagraph_trees import get_manager

    def function(x):
        return (x @ x).relu() + 1

    compiled, x = torch.compile(function, **settings), torch.randn(64, 64, device="cuda")
    errors = [distance(compiled(x + step), function(x + step)) for step in range(4)]
    return {"error": max(errors), "recorded": get_manager(0, create_if_none_exists=False) is not None}


def cuda_graphs_by_mode():
    return cuda_graphs(mode="reduce-overhead")


def cuda_graphs_by_backend():
    return cuda_graphs(backend="cudagraphs")


def sage(head_size, kernel="sageattn", **options):
    import sageattention

    sageattn = getattr(sageattention, kernel)

    def function(q, k, v):
        return sageattn(q, k, v, **options), k * 2

    q, k, v = (torch.randn(1, 4, 500, head_size, device="cuda", dtype=torch.float16) + 0.5 for _ in range(3))
    exact = torch.nn.functional.scaled_dot_product_attention(q, k, v, **options)
    result, doubled = torch.compile(function, fullgraph=True)(q, k.clone(), v)
    return {"error": distance(result, exact), "k_intact": torch.equal(doubled, k * 2)}


def sage_kernel():
    return sage(128)


def sage_kernel_by_name():
    """Sage 2's Triton kernel, whose parameters differ from those of `sageattn`."""
    import sageattention

    return sage(64, "sageattn_qk_int8_pv_fp16_triton" if hasattr(sageattention.core, "SM90_ENABLED") else "sageattn")


def sage_on_extreme_values():
    """Sage 1 overflows on the first, and Sage 2 divides by the second."""
    import sageattention

    q, k, v = torch.randn(3, 1, 4, 1000, 128, device="cuda", dtype=torch.bfloat16)
    v[:, 0] *= 1e5
    v[:, 1] = 0
    exact, unguarded = torch.nn.functional.scaled_dot_product_attention(q, k, v), sageattention.sageattn.__wrapped__
    was_finite = bool(unguarded(q, k.clone(), v).isfinite().all())
    return {"error": distance(sageattention.sageattn(q, k.clone(), v), exact), "was_finite": was_finite}


def packed_sage_on_extreme_values():
    import sageattention

    q, k, v = torch.randn(3, 1000, 4, 128, device="cuda", dtype=torch.bfloat16)
    v[:400, 0] *= 1e5
    bounds, first = torch.tensor([0, 400, 1000], device="cuda", dtype=torch.int32), torch.arange(1000).cuda() < 400
    heads_first = (tensor.transpose(0, 1)[None] for tensor in (q, k, v))
    exact = torch.nn.functional.scaled_dot_product_attention(*heads_first, first[:, None] == first)[0].transpose(0, 1)
    guarded = sageattention.sageattn_varlen
    unguarded, got = (call(q, k.clone(), v, bounds, bounds, 600, 600) for call in (guarded.__wrapped__, guarded))
    return {"error": distance(got, exact), "was_finite": bool(unguarded.isfinite().all())}


def sage_head_too_large():
    return sage(320)


def sage_masked():
    return sage(128, attn_mask=torch.rand(1, 1, 500, 500, device="cuda") > 0.5)


def node_with_a_triton_kernel():
    from compile_kit.runtime.compiler.trace import Request, new_tracer

    @triton.jit
    def clear(place):
        tl.store(place, 0.0)

    def block(x):
        clear[(1,)](x)
        return x + 1

    x = torch.ones(4, device="cuda")
    new_tracer(Request(), x.device).trace(block, (x,), {})


def compiling_process_on_a_full_card():
    """The card is full at its first two tries to make a context."""
    code = """
import time, torch
from compile_kit.runtime.compiler.graph import _share_card
time.sleep = lambda seconds: (print("full", flush=True), input())
_share_card(torch.device("cuda", 0), 60)
print(torch.ones(2, device="cuda").sum().item())
"""
    ballast = [torch.empty(torch.cuda.mem_get_info()[0] - 64 * 2**20, dtype=torch.uint8, device="cuda")]
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        said = [child.stdout.readline()]
        print(file=child.stdin, flush=True)
        said.append(child.stdout.readline())
        ballast.clear()
        torch.cuda.empty_cache()
        return {"said": "".join([*said, child.communicate("\n")[0]]).split()}


report(*(globals()[name] for name in sys.argv[1:]))
