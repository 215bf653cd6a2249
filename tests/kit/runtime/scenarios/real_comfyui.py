"""Tiny models through ComfyUI's own nodes and sampler, with only the import hooks that the bundle installs."""

import functools
import os
import random
import runpy
from contextlib import suppress
from pathlib import Path
from unittest import mock

import torch
from attention import compiled_sage
from scenario import distance, graphs, report

from compile_kit.install.manifest import running_root
from compile_kit.runtime import jobs
from compile_kit.runtime.comfyui import tiny_model
from compile_kit.runtime.comfyui.tiny_model import load, sample
from compile_kit.runtime.state import runtime

COMFYUI = Path(os.environ.get("SCENARIO_COMFYUI") or running_root() / "ComfyUI")
tiny_model.configure(COMFYUI)

import comfy.ops  # noqa: E402
import comfy.sample  # noqa: E402
import comfy.sd  # noqa: E402

UNET = {
    "image_size": 32,
    "in_channels": 4,
    "out_channels": 4,
    "model_channels": 32,
    "channel_mult": [1, 2],
    "num_res_blocks": [1, 1],
    "transformer_depth": [0, 1],
    "transformer_depth_output": [0, 0, 1, 1],
    "transformer_depth_middle": 1,
    "num_head_channels": 32,
    "context_dim": 64,
    "adm_in_channels": 2816,
    "num_classes": "sequential",
    "use_linear_in_transformer": True,
    "use_spatial_transformer": True,
    "use_temporal_resblock": False,
    "use_temporal_attention": False,
    "legacy": False,
}
unet = functools.partial(load, True, "SDXL", UNET)


@functools.cache
def node_file(name):
    return runpy.run_path(str(COMFYUI / "comfy_extras" / f"{name}.py"), run_name=name)


def apply_node(file, name, *inputs):
    return node_file(file)[name].execute(*inputs).result[0]


def compiled(patcher, backend="eager"):
    return apply_node("nodes_torch_compile", "TorchCompileModel", patcher, backend)


def against_eager(model, change=lambda patcher: patcher, compile_model=compiled, **settings):
    """The change comes after a first run, whose graphs must not serve the second."""
    fast = compile_model(model())
    first = sample(fast)
    got, run = sample(change(fast), **settings), runtime.last_record
    expected = sample(change(model()), **settings)
    return {"error": distance(got, expected), "effect": distance(first, expected), "state": run.state, "why": run.why}


def by_the_blocks_name(patcher):
    """As ControlLLLite finds its layers."""
    factors, clone = {"block_0": 2.0, "block_1": -1.0}, patcher.clone()
    clone.set_model_attn1_output_patch(lambda x, options: x * factors[f"block_{options['block_index']}"])
    return clone


def patch_that_names_its_block():
    return against_eager(functools.partial(load, True), by_the_blocks_name)


def perturbed(patcher):
    return apply_node("nodes_pag", "PerturbedAttentionGuidance", patcher, 3.0)


def free_u(patcher):
    return apply_node("nodes_freelunch", "FreeU_V2", patcher, 1.3, 1.4, 0.9, 0.2)


def skipping_layers(patcher):
    return apply_node("nodes_slg", "SkipLayerGuidanceDiT", patcher, 3.0, 0.0, 1.0, "1", "0")


def cached(patcher):
    return apply_node("nodes_easycache", "EasyCacheNode", patcher, 3.0, 0.0, 1.0, False)


def overridden(patcher):
    clone = patcher.clone()
    options = clone.model_options["transformer_options"]
    options["optimized_attention_override"] = lambda stock, *args, **kwargs: -stock(*args, **kwargs)
    return clone


def hooked(patcher):
    layers = [layer for name, layer in patcher.model.named_modules() if name.endswith(("img_mlp", ".ff"))]
    layers[-1].register_forward_hook(lambda layer, inputs, output: output * 2)
    return patcher


def with_lora(patcher):
    generator, lora = torch.Generator().manual_seed(3), {}
    for name, weight in patcher.model.state_dict().items():
        if "blocks" in name and weight.ndim == 2:
            for part, shape in (("up", (len(weight), 2)), ("down", (2, weight.shape[1]))):
                lora[f"{name.removesuffix('.weight')}.lora_{part}.weight"] = torch.randn(shape, generator=generator) / 6
    return comfy.sd.load_lora_for_models(patcher, None, lora, 1.0, 0.0)[0]


def unet_with_perturbed_attention():
    return against_eager(unet, perturbed)


def unet_with_free_u():
    return against_eager(unet, free_u)


def skipped_layers_without_dynamic_vram():
    return against_eager(lambda: load(False), skipping_layers)


def late_hook():
    return against_eager(lambda: load(True), hooked)


def late_lora():
    return against_eager(lambda: load(False), with_lora)


def late_control_net():
    from comfy.controlnet import ControlBase

    class Residuals(ControlBase):
        def get_control(self, x, *args):
            residual = torch.arange(16 * 128.0).sin().reshape(1, 16, 128)
            return {"input": [residual, residual], "output": [-residual]}

    return against_eager(lambda: load(True), control=Residuals())


def other_node_with_the_guard_filter():
    from comfy_api.torch_helpers import set_torch_compile_wrapper

    def compile_blocks(patcher):
        keys = [f"diffusion_model.{kind}_blocks.{index}" for kind in ("double", "single") for index in range(2)]
        options = {"guard_filter_fn": node_file("nodes_torch_compile")["skip_torch_compile_dict"]}
        set_torch_compile_wrapper(patcher, "inductor", options, keys=keys, dynamic=False)
        return patcher

    return against_eager(lambda: load(True), overridden, compile_blocks)


def fast_launcher():
    with mock.patch.dict(os.environ, COMFY_BUNDLE_FAST="1"):
        got, run = sample(load(True)), runtime.last_record
    return {"error": distance(got, sample(load(True))), "state": run.state}


def random_changes():
    changes = (lambda patcher: patcher, perturbed, skipping_layers, cached, overridden, hooked, with_lora)
    worst = (0.0, [])
    for seed, model in enumerate((unet, lambda: load(False), lambda: load(True))):
        choose, history = random.Random(seed).choice, []
        bases = twins = (compiled(model()), model())
        for _ in range(5):
            change, restarts = choose([*changes, free_u] if model is unet else changes), choose([False, False, True])
            settings = {"side": choose([8, 12]), "tokens": choose([6, 9]), "cfg": choose([1.0, 2.0])}
            history.append(f"{seed} {change.__name__} {restarts} {settings}")
            twins = [change(twin) for twin in (bases if restarts else twins)]
            worst = max(worst, (distance(*(sample(twin, **settings) for twin in twins)), list(history)))
    return {"error": worst[0], "after": worst[1]}


def record_of_runs():
    model, runs = load(True), []
    with mock.patch.object(runtime, "listeners", [runs.append]):
        for patcher in (model, compiled(model)):
            sample(patcher)
        sample(compiled(model), tokens=9)
        failing = model.clone()
        failing.set_model_unet_function_wrapper(lambda *args: 1 / 0)
        with suppress(ZeroDivisionError):
            sample(failing)
    return {"runs": [vars(run) | {"attention": [vars(used) for used in run.attention]} for run in runs]}


def idle_queue():
    import execution

    queue, done = execution.PromptQueue(mock.Mock()), []
    for number, task in enumerate((lambda: queue.put((1, "id")), lambda: queue.set_flag("unload_models", True), list)):
        runtime.idle.add(number, lambda number=number, task=task: done.append(number) or bool(task()), "timing")
    queue.put((0, "id"))
    return {"turns": [[bool(queue.get(timeout)), list(done), queue.get_flags()] for timeout in (99, 99, 99, 1)]}


def jobs_that_are_waiting():
    import execution

    queue = execution.PromptQueue(mock.Mock())
    for number, kind in enumerate(("KSampler", "KSampler", "ImageScale", "KSampler")):
        queue.put((number, "id", {str(number): {"class_type": kind}}))
    queue.get()
    ahead, runtime.idle.jobs_ahead = runtime.idle.jobs_ahead(), int
    return {"ahead": ahead}


def names_of_jobs():
    """Each job twice with the same objects, and once with new ones, as after a restart."""

    def with_picture(patcher, value):
        class Patch:
            def __init__(self):
                self.settings, self.number = {"picture": torch.full((4,), value)}, random.random()

            def __call__(self, inputs):
                self.kept = torch.rand(3)
                return inputs

        patcher.set_model_double_block_patch(Patch())
        return patcher

    changes = {
        "plain": (lambda model: model, {}),
        "prompt": (lambda model: model, {"tokens": 7}),
        "cfg": (lambda model: model, {"cfg": 2.0}),
        "guidance": (lambda model: model, {"guidance": 2.0}),
        "lora": (with_lora, {}),
        "picture": (lambda model: with_picture(model, 1.0), {}),
        "another picture": (lambda model: with_picture(model, 2.0), {}),
    }
    names = {}
    with mock.patch.dict(os.environ, COMFY_BUNDLE_FAST="1", COMFY_BUNDLE_WAIT_FOR_COMPILE="0"):
        for case, (change, settings) in changes.items():
            with mock.patch.object(jobs, "recall", return_value=None) as recall, mock.patch.object(runtime.idle, "add"):
                for patcher in (first := change(load(False)), first, change(load(False))):
                    sample(patcher, **settings)
            names[case] = sorted({call.args[1] for call in recall.call_args_list})
    return {"names": names}


def sampler_that_runs_out():
    """Inside a block, under dynamic VRAM's clean-up, with a node that keeps state."""
    model, calls = cached(load(True)), []

    def attention(stock, *args, **kwargs):
        calls.append(None)
        if runtime.run.is_fast and len(calls) > 5:
            raise torch.OutOfMemoryError
        return stock(*args, **kwargs)

    model.model_options["transformer_options"]["optimized_attention_override"] = attention
    model.model_options["transformer_options"]["easycache"].reuse_threshold = 0
    expected = sample(model)
    calls.clear()
    with (
        mock.patch.dict(os.environ, COMFY_BUNDLE_FAST="1", COMFY_BUNDLE_WAIT_FOR_COMPILE="0"),
        mock.patch.object(jobs, "remember"),
        mock.patch.object(runtime.idle, "add"),
        mock.patch.dict(runtime.too_tight),
        mock.patch("comfy_aimdo.model_vbar.vbars_reset_watermark_limits") as cleaned,
        tiny_model.dynamic_vram(True),
    ):
        got = sample(model)
    return {"same": torch.equal(got, expected), "why": runtime.last_record.why, "cleaned": cleaned.call_count}


def calls_that_a_node_hands_back():
    from compile_kit.runtime.comfyui import attention

    def count(nodes_override):
        patcher = load(False)
        if nodes_override:
            patcher.model_options["transformer_options"]["optimized_attention_override"] = nodes_override
        with mock.patch.object(attention, "override", side_effect=attention.override) as ours:
            sample(patcher)
        return ours.call_count

    def keeps(stock, q, *args, **kwargs):
        return q.transpose(1, 2).flatten(2)

    with mock.patch.dict(os.environ, COMFY_BUNDLE_FAST="1"):
        with mock.patch.dict(os.environ, COMFY_BUNDLE_WAIT_FOR_COMPILE="0"), mock.patch.object(runtime.idle, "add"):
            counts = [count(None), count(lambda stock, *args, **kwargs: stock(*args, **kwargs)), count(keeps)]
        got, state = sample(overridden(load(True))), runtime.last_record.state
    return {"counts": counts, "state": state, "error": distance(got, sample(overridden(load(True))))}


def masked_attention_with_grouped_keys():
    """As ACE-Step 1.5 has it. Only beside a card does ComfyUI ask which kernel serves it, so look at the graph."""
    keywords = []

    def note_calls(graph_module, inputs):
        keywords.extend(node.kwargs for node in graph_module.graph.nodes if "dot_product" in str(node.target))
        return graph_module

    q, k, mask = torch.randn(1, 4, 5, 8), torch.randn(1, 2, 5, 8), torch.ones(5, 5).tril().bool()

    def attend():
        return comfy.ops.scaled_dot_product_attention(q, k, k, attn_mask=mask, enable_gqa=True)

    error = distance(torch.compile(attend, backend=note_calls, fullgraph=True)(), attend())
    return {"error": error, "mentions groups": ["enable_gqa" in given for given in keywords]}


def kitchen_attention_in_containers():
    from comfy.ldm.modules import attention

    called = []

    def note_calls(graph_module, inputs):
        called.extend(str(node.target) for node in graph_module.graph.nodes)
        return lambda *inputs: [inputs[0]]

    def attend(*tensors):
        boxes = map(attention.AttentionTensorContainer, tensors)
        return attention.attention_comfy_kitchen_int8(*boxes, 2, skip_reshape=True)

    with mock.patch("comfy_kitchen.sage_attention._validate_inputs", lambda q, k, v, mask: mask):
        torch.compile(attend, backend=note_calls, fullgraph=True)(*torch.randn(3, 1, 2, 128, 64).unbind())
    return {"operators": [name for name in called if "comfy_kitchen" in name]}


def weight_that_is_written_to():
    class WritableWeight(torch.nn.Module, comfy.ops.CastWeightBiasOp):
        bias = None

    def store(cache, values):
        weight, bias, state = comfy.ops.cast_bias_weight(cache, values, offloadable=True)
        weight.copy_(values * 2)
        comfy.ops.uncast_bias_weight(cache, weight, bias, state)

    cache, values, cpu = WritableWeight(), torch.randn(256, 256), torch.device("cpu")
    cache.weight = torch.nn.Parameter(torch.zeros(256, 256), requires_grad=False)
    with mock.patch.object(comfy.ops, "WritableWeight", WritableWeight, create=True):
        patcher = type(load(True))(torch.nn.Sequential(cache), cpu, cpu)
        patcher.load(cpu)
    # For a card the cast returns the resident tensor itself.
    with mock.patch.object(comfy.model_management, "is_device_cpu", lambda device: False):
        torch.compile(store, backend="eager")(cache, values)
    return {"error": distance(cache.weight, values * 2)}


def warming_up():
    from compile_kit.runtime.comfyui.sampling import load_usual_kernels

    def attention_calls(*used):
        judgements = {f"should_use_{name}": mock.Mock(return_value=name in used) for name in ("fp16", "bf16")}
        with (
            mock.patch.multiple(comfy.model_management, **judgements),
            mock.patch.object(comfy.ops, "scaled_dot_product_attention", side_effect=lambda q, k, v: q) as attend,
        ):
            load_usual_kernels(torch.device("cpu"))
        return [f"{call.args[0].dtype} {call.args[0].shape[-1]}" for call in attend.call_args_list]

    before = torch.get_rng_state()
    calls = {"rtx 20": attention_calls("fp16"), "rtx 30": attention_calls("fp16", "bf16")}
    return calls | {"drew": not before.equal(torch.get_rng_state())}


def real_sage():
    before = graphs()
    return compiled_sage() | {"graphs": graphs() - before}


if __name__ == "__main__":
    import changed_names
    import families
    from int8_model import int8_blocks, int8_with_an_unknown_setting, longer_linear_input_act

    report(
        *(unet_with_perturbed_attention, unet_with_free_u, skipped_layers_without_dynamic_vram, late_hook, late_lora),
        *(
            late_control_net,
            other_node_with_the_guard_filter,
            fast_launcher,
            random_changes,
            record_of_runs,
            idle_queue,
        ),
        *(jobs_that_are_waiting, names_of_jobs, sampler_that_runs_out, calls_that_a_node_hands_back),
        *(masked_attention_with_grouped_keys, patch_that_names_its_block),
        *(kitchen_attention_in_containers, weight_that_is_written_to, warming_up, real_sage),
        *(int8_blocks, int8_with_an_unknown_setting, longer_linear_input_act),
        *families.PARTS,
        *changed_names.PARTS,
    )
