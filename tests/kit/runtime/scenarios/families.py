"""Today's model families, narrow and in their templates' formats, through the background compile's own steps."""

import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from scenario import lacking_in_wine

from compile_kit.runtime import timings
from compile_kit.runtime.comfyui.models import BlockCompiler
from compile_kit.runtime.compiler import background, graph
from compile_kit.runtime.compiler.graph import warm_up
from compile_kit.runtime.state import runtime

sys.path.insert(0, str(Path(__file__).parents[4]))
from benchmarks.gpu import sampling, variants, weights
from benchmarks.gpu.models import MODELS

lacking_in_wine()


def compile_here(job, content):
    """Only graphs for any size, which are the harder ones."""
    job.parent.mkdir(parents=True, exist_ok=True)
    job.write_bytes(content)
    if pickle.loads(content)[2]:
        background._compile(job)


def at_a_third_prompt_length(name, latents, text_width, **settings):
    model = replace(MODELS[name], settings=MODELS[name].settings | settings, latents=latents, prompt=(10, text_width))
    eager = variants.with_launchers_attention(weights.load(model))
    patcher = eager.clone()
    # As beside a card, Inductor writes no C++.
    patcher.add_wrapper_with_key(
        "apply_model", "torch.compile", BlockCompiler("inductor", options={"disable_cpp_codegen": True})
    )
    warmed_up = []
    with (
        mock.patch.object(graph, "warm_up", lambda *given: warmed_up.append(warm_up(*given))),
        mock.patch.dict(os.environ, COMFY_BUNDLE_WAIT_FOR_COMPILE="0"),
        mock.patch.object(runtime.worker, "submit", compile_here),
        mock.patch.object(timings, "milliseconds", return_value=1.0),
        mock.patch.object(sampling, "finish_node"),
    ):
        for more_tokens in (0, 40):
            sampling.sample(patcher, model, 1, more_tokens)
        with torch.inference_mode(False):  # As in ComfyUI's idle loop.
            runtime.idle.do_all()
        got, run = sampling.sample(patcher, model, 1, 75), runtime.last_record
        return {
            "error": got.distance_from(sampling.sample(eager, model, 1, 75)),
            "state": run.state,
            "warm_ups": len(warmed_up),
            "reason": run.reason,
        }


def h3():
    widths = {"hidden_size": 256, "num_attention_heads": 2, "ffn_hidden_size": 256, "text_dim": 64}
    return at_a_third_prompt_length("h3", ((1, 24, 2, 4, 6), (1, 32, 2, 5)), 64, num_layers=2, **widths)


def qwen_image():
    widths = {"num_attention_heads": 2, "joint_attention_dim": 64}
    return at_a_third_prompt_length("qwen-image", ((1, 16, 1, 6, 8),), 64, num_layers=2, **widths)


def z_image():
    widths = {"dim": 256, "n_heads": 2, "n_kv_heads": 2, "cap_feat_dim": 64}
    return at_a_third_prompt_length("z-image", ((1, 16, 6, 8),), 64, n_layers=1, n_refiner_layers=1, **widths)


def krea_2():
    widths = {"features": 256, "heads": 2, "kvheads": 1, "txtdim": 64, "txtheads": 1, "txtkvheads": 1}
    return at_a_third_prompt_length("krea-2", ((1, 16, 1, 6, 8),), 12 * 64, layers=3, **widths)


PARTS = (h3, qwen_image, z_image, krea_2)
