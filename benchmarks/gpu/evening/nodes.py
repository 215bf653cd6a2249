"""The benchmark's node pack, which both sides load. It stands in for what random weights lack, and reports."""

import ast
import hashlib
import time
from dataclasses import asdict
from typing import Any

import comfy.model_management
import comfy.nested_tensor
import server  # type: ignore[import-not-found]
import torch
from aiohttp import web

from compile_kit.runtime.state import runtime

_runs: list[dict[str, Any]] = []
runtime.listeners.append(lambda record: _runs.append(asdict(record)))


@server.PromptServer.instance.routes.get("/preparing")
async def _preparing(request: web.Request) -> web.Response:
    return web.json_response(runtime.idle.pending())


@server.PromptServer.instance.routes.post("/unload")
async def _unload(request: web.Request) -> web.Response:
    """ComfyUI's own route answers before the VRAM is free."""
    comfy.model_management.unload_all_models()
    comfy.model_management.soft_empty_cache()
    return web.Response()


def _empty(shapes: str) -> Any:
    parts = [torch.zeros(shape) for shape in ast.literal_eval(shapes)]
    return ({"samples": comfy.nested_tensor.NestedTensor(parts) if parts[1:] else parts[0]},)


def _fit_prompt(prompt: Any, width: int, tokens: int) -> Any:
    """One encoder serves all models, so its output is repeated to each one's width, and padded if that one pads."""
    text = torch.nn.functional.layer_norm(prompt[0][0].float(), prompt[0][0].shape[-1:])
    text = text.repeat(1, 1, width // text.shape[-1] + 1)[..., :width]
    return ([[torch.nn.functional.pad(text, (0, 0, 0, max(tokens - text.shape[1], 0))), {}]],)


def _sampled(latent: Any) -> Any:
    runs, _runs[:] = list(_runs), []
    return {"ui": {"at": [time.time()], "runs": runs}, "result": (latent,)}


def _decoded(images: Any) -> Any:
    at, middle = time.time(), images[len(images) // 2].contiguous()
    return {"ui": {"at": [at], "bits": [hashlib.sha256(middle.numpy()).hexdigest()]}, "result": (images,)}


def _node(work: Any, result: str, is_output: bool = False, **inputs: Any) -> type:
    kinds: Any = {"required": {name: (kind, {}) for name, kind in inputs.items()}}
    members = {"RETURN_TYPES": (result,), "FUNCTION": "work", "OUTPUT_NODE": is_output, "work": staticmethod(work)}
    return type(work.__name__, (), members | {"INPUT_TYPES": staticmethod(lambda: kinds)})


NODE_CLASS_MAPPINGS = {
    "Empty": _node(_empty, "LATENT", shapes="STRING"),
    "FitPrompt": _node(_fit_prompt, "CONDITIONING", prompt="CONDITIONING", width="INT", tokens="INT"),
    "Sampled": _node(_sampled, "LATENT", True, latent="LATENT"),
    "Decoded": _node(_decoded, "IMAGE", True, images="IMAGE"),
}
# So that ComfyUI's cache does not answer for a job that is sent again.
NODE_CLASS_MAPPINGS["Empty"].IS_CHANGED = staticmethod(lambda shapes: float("nan"))  # type: ignore[attr-defined]
