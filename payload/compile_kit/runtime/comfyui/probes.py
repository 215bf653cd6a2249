"""The adapter's features, each with every name of ComfyUI, aimdo and comfy-kitchen that it touches.

`features.probe` explains the notation. A test holds the adapter's code to this table.
"""

from functools import partial

from compile_kit.runtime.features import Feature
from compile_kit.runtime.torch_private import CUDA_GRAPHS_BACKEND, CUDA_GRAPHS_ENTRY, INDUCTOR, INDUCTOR_ENTRY

# ComfyUI's names for the wrappers of `apply_model`, for the compile node's among them, and for that node's settings.
STAGE, COMPILE_KEY, COMPILE_SETTINGS = "apply_model", "torch.compile", "torch_compile_kwargs"
OPTIONS, OVERRIDE = "transformer_options", "optimized_attention_override"
# Ours, for the override that a node had set.
NODES_OVERRIDE = "comfy_bundle_nodes_override"

OPS, MANAGEMENT, PATCHER = "comfy.ops", "comfy.model_management", "comfy.model_patcher"
SAMPLERS, ATTENTION = "comfy.samplers", "comfy.ldm.modules.attention"
_HERE = __name__.rpartition(".")[0]
_CAST = "cast_bias_weight(s, input, dtype, device, bias_dtype, offloadable"
_STOCK_ATTENTION = "scaled_dot_product_attention(q, k, v, ...)"
# Other programs have modules called `execution` and `server` too.
_feature = partial(Feature, within="comfy")
_optional = partial(_feature, is_optional=True)

RUNS = _feature(
    "sampling runs and idle tasks",
    needs={
        SAMPLERS: (
            "CFGGuider.outer_sample(self, noise, latent_image, sampler, sigmas, ...)",
            *(".model_patcher", ".model_options", ".load_device", ".conds", f".{OPTIONS}"),
        ),
        "comfy.patcher_extension": (f".{STAGE}", ".wrappers"),
        "execution": ("PromptQueue.get(self, timeout)", ".flags", ".queue", ".currently_running"),
        MANAGEMENT: (
            *("InterruptProcessingException", "throw_exception_if_processing_interrupted()", "get_torch_device()"),
        ),
    },
    patches={SAMPLERS: f"{_HERE}.sampling:wrap_sampler", "execution": f"{_HERE}.queue:wrap_queue"},
)
RETRY = _optional(
    "running a node again when VRAM runs out",
    needs={
        SAMPLERS: ("CFGGuider.sample(self, noise, ...)",),
        "execution": ("get_output_data(prompt_id, unique_id, obj, ...)",),
        MANAGEMENT: ("discard_cuda_async_error()", "soft_empty_cache"),
    },
    patches={SAMPLERS: f"{_HERE}.retry:wrap_sampler", "execution": f"{_HERE}.retry:wrap_nodes"},
    builds_on=(RUNS,),
)
NO_RECORDER = _optional(
    "keeping the allocation recorder off for that",
    needs={},
    patches={"comfy.model_prefetch": f"{_HERE}.loading:keep_recorder_off"},
    builds_on=(RETRY,),
)
NODE_CLEAN_UP = _optional(
    "cleaning dynamic VRAM up for that",
    needs={
        "comfy.memory_management": ("aimdo_enabled",),
        MANAGEMENT: ("reset_cast_buffers()",),
        "comfy.model_prefetch": ("cleanup_prefetch_queues()",),
        "comfy_aimdo.model_vbar": ("vbars_reset_watermark_limits()",),
    },
    builds_on=(RETRY,),
)
SPARE_VRAM = _optional(
    "counting evictable weights as spare VRAM",
    needs={
        MANAGEMENT: ("loaded_models(only_currently_used)",),
        PATCHER: ("ModelPatcher.is_dynamic(self)", "ModelPatcher.loaded_size(self)"),
    },
    patches={SAMPLERS: f"{_HERE}.loading:offer_spare_vram"},
    builds_on=(RUNS,),
)
RUN_RECORD = _feature(
    "the run record",
    needs={OPS: (_STOCK_ATTENTION,)},
    patches={OPS: f"{_HERE}.attention:count_calls"},
    builds_on=(RUNS,),
)
FAST_LAUNCHER = _feature(
    "the fast launcher",
    needs={
        OPS: (_STOCK_ATTENTION,),
        MANAGEMENT: ("should_use_fp16(device, ...)", "should_use_bf16(device, ...)"),
    },
    patches={SAMPLERS: f"{_HERE}.sampling:load_ahead_when_idle"},
    builds_on=(RUNS,),
)
FAST_ATTENTION = _optional(
    "fast attention",
    needs={
        ATTENTION: (
            "attention_pytorch(q, k, v, heads, mask, attn_precision, skip_reshape, skip_output_reshape, ...)",
            *(f".{OVERRIDE}", ".low_precision_attention", ".enable_gqa", ".scale"),
        ),
    },
    patches={OPS: f"{_HERE}.attention:offer_stock_attention"},
    builds_on=(FAST_LAUNCHER,),
)
# Other decoders run as ComfyUI has them.
DECODERS = {
    "comfy.ldm.modules.diffusionmodules.model": "Decoder",
    "comfy.ldm.wan.vae": "Decoder3d",
    "comfy.ldm.lightricks.vae.causal_video_autoencoder": "Decoder",
}
FAST_DECODING = _optional(
    "fast decoding",
    needs={
        "comfy.sd": (
            *("VAE.decode(self, samples_in, ...)", "VAE.decode_tiled(self, samples, ...)"),
            *("VAE.spacial_compression_decode(self)", ".first_stage_model", ".vae_dtype", ".memory_used_decode"),
        ),
        OPS: (
            *(f"{_CAST}, ...)", "uncast_bias_weight(s, weight, bias, offload_stream)"),
            *("disable_weight_init", "disable_weight_init.GroupNorm", "._conv_forward"),
        ),
        **{module: (decoder,) for module, decoder in DECODERS.items()},
    },
    patches={"comfy.sd": f"{_HERE}.decoding:wrap_vae"},
    builds_on=(FAST_LAUNCHER,),
)
H3_VAE = "comfy.ldm.minimax.vae"
FAST_H3_DECODING = _optional(
    "fast decoding for H3",
    needs={
        H3_VAE: (
            *("MiniMaxH3VideoVAE.tiled_decode(self, z)", "MiniMaxH3VideoVAE.split_tiles(self, input_len)"),
            *("Attention.forward(self, x, rotary_pos_emb)", "FeedForward.forward(self, x)", "optimized_attention"),
            *("._decode_pixels", ".vae_ratio", ".to_qkv", ".to_out", ".norm_q", ".w1", ".w2"),
        ),
    },
    builds_on=(FAST_DECODING,),
)

PAGING = _feature(
    "paging outside the graph",
    needs={
        OPS: (
            *(f"{_CAST}, ...)", "uncast_bias_weight(s, weight, bias, offload_stream)"),
            *(".Linear", ".comfy_cast_weights", ".weight_function", ".bias_function", "._v"),
        ),
        PATCHER: ("ModelPatcherDynamic.load(self, ...)", "._v", "._model_dtype"),
    },
    patches={PATCHER: f"{_HERE}.loading:wrap_load"},
)
# Weights that do not fit in VRAM pass through shared staging buffers. Cast one by one they would overwrite each other
# with no error, so this needs the call that lays out several layers side by side.
HOISTING = _optional(
    "paging by block",
    needs={
        OPS: (
            "cast_modules_with_vbar(comfy_modules, dtype, device, bias_dtype, non_blocking, return_faulted)",
            *(f"{_CAST}, compute_dtype, want_requant)", "disable_weight_init", "manual_cast", "._prefetch"),
        ),
        "comfy.model_prefetch": ("cleanup_prefetched_modules(module, comfy_modules)",),
        MANAGEMENT: (
            *("sync_stream(device, stream)", "get_offload_stream(device)"),
            *("current_stream(device)", "device_supports_non_blocking(device)"),
        ),
    },
    builds_on=(PAGING,),
)
RESIDENT_WEIGHTS = _optional(
    "reuse of resident weights",
    needs={
        OPS: ("._v_signature", "._v_weight", "._v_bias", ".resident"),
        "comfy_aimdo.model_vbar": ("vbar_fault(alloc)", "vbar_unpin(alloc)", "vbar_signature_compare(a, b)"),
    },
    builds_on=(HOISTING,),
)
FP8_WEIGHTS = _optional(
    "fp8 weights in the graph",
    needs={
        OPS: (
            *("mixed_precision_ops", ".quant_format", ".float8_e4m3fn", ".input_scale", ".pre_quant_scale"),
            *("._full_precision_mm", ".comfy_force_cast_weights"),
        ),
        "comfy.quant_ops": ("ck.dequantize_per_tensor_fp8(x, scale, output_type, ...)",),
        "comfy_kitchen.tensor.base": ("._qdata", "._params", ".scale"),
    },
    builds_on=(HOISTING,),
)
INT8_WEIGHTS = _optional(
    "INT8 weights in the graph",
    needs={
        OPS: ("linear_input_act(linear, x, input_act, ...)", "INPUT_ACT_EAGER", ".TensorWiseINT8Layout"),
        "comfy.quant_ops": (
            "ck.int8_linear(x, weight, weight_scale, bias, out_dtype, convrot, convrot_groupsize, input_act, ...)",
        ),
        "comfy_kitchen.tensor.base": ("._layout_cls",),
        "comfy_kitchen.tensor.int8": (".convrot", ".convrot_groupsize"),
    },
    builds_on=(FP8_WEIGHTS,),
)
BLOCK_COMPILE = _feature(
    "compiling by block",
    needs={
        MANAGEMENT: ("in_training",),
        "comfy.patcher_extension": (".class_obj",),
        "comfy.model_base": (".diffusion_model",),
        "comfy_api.torch_helpers.torch_compile": (f".{COMPILE_KEY}", f".{COMPILE_SETTINGS}"),
    },
    builds_on=(PAGING, RUNS),
)
UNET_GRAPHS = _optional(
    "one graph for a UNet's blocks",
    needs={ATTENTION: ("BasicTransformerBlock", ".block", ".block_index", ".patches", ".patches_replace")},
    builds_on=(BLOCK_COMPILE,),
)
GROUPED_KEYS = _optional(
    "tracing masked attention with grouped keys",
    needs={OPS: (_STOCK_ATTENTION, "repeat_kv_for_gqa(k, v, query_heads, head_dim)")},
    patches={OPS: f"{_HERE}.attention:wrap_grouped_keys"},
    builds_on=(BLOCK_COMPILE,),
)
COMPILE_NODE = _feature(
    "the compile node with dynamic VRAM",
    needs={
        "comfy_api.latest._io": ("ComfyNode", "NodeOutput"),
        PATCHER: (
            "ModelPatcher.clone(self, ...)",
            "ModelPatcher.add_wrapper_with_key(self, wrapper_type, key, wrapper)",
            "ModelPatcher.remove_wrappers_with_key(self, wrapper_type, key)",
        ),
    },
    patches={"comfy_api.latest._io": f"{_HERE}.loading:watch_for_compile_node"},
    builds_on=(BLOCK_COMPILE,),
)

CONTAINERS = _optional(
    "tracing comfy-kitchen's attention",
    needs={ATTENTION: ("AttentionTensorContainer.take(self)", ".container_function")},
    patches={ATTENTION: f"{_HERE}.attention:wrap_containers"},
)
KJNODES_SAGE = _feature(
    "repair of KJNodes' Sage patches",
    needs={PATCHER: ("ModelPatcher.add_object_patch(self, name, obj, ...)",)},
    patches={PATCHER: f"{_HERE}.kjnodes:guard_patches"},
)

NO_CUDA_GRAPHS = Feature(
    "leaving CUDA graphs out",
    needs={INDUCTOR: (INDUCTOR_ENTRY,), CUDA_GRAPHS_BACKEND: (CUDA_GRAPHS_ENTRY,)},
    patches={
        INDUCTOR: f"{_HERE}.other_compiles:drop_cuda_graphs_option",
        CUDA_GRAPHS_BACKEND: f"{_HERE}.other_compiles:drop_cuda_graphs_backend",
    },
)
NO_CUDA_GRAPHS_WHEN_PAGING = _optional(
    "leaving CUDA graphs out under dynamic VRAM",
    needs={"comfy.memory_management": ("aimdo_enabled",)},
    builds_on=(NO_CUDA_GRAPHS,),
)
KEPT_GUARDS = Feature(
    "guards on patches and hooks",
    needs={"torch": ("compile(model, ...)",), SAMPLERS: (f".{OPTIONS}",)},
    patches={"torch": f"{_HERE}.other_compiles:keep_guards"},
)
GRAPH_CHECKS = Feature(
    "comparing other nodes' graphs with eager",
    needs={INDUCTOR: (INDUCTOR_ENTRY,)},
    patches={INDUCTOR: f"{_HERE}.other_compiles:check_graphs"},
)

# `server.install` adds their patches, which call the panel.
CONSOLE = _feature("the copy of the console", needs={"app.logger": ("LogInterceptor.write",)})
PANEL = _feature(
    "the status panel",
    needs={
        "server": ("PromptServer.add_routes", ".routes", ".prompt_queue", "nodes.EXTENSION_WEB_DIRS", "folder_paths"),
        "execution": ("PromptQueue.task_done", "PromptQueue.get_history(self, prompt_id, max_items, ...)"),
    },
)
