"""The layers of ComfyUI's decoders, run with their channels last and with several small steps as one kernel."""

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import comfy.ops
import torch
from torch import nn

from compile_kit.runtime import memory, torch_private
from compile_kit.runtime.comfyui.probes import DECODERS, FAST_H3_DECODING, H3_VAE
from compile_kit.runtime.features import Function, Patches, UpstreamChanged
from compile_kit.runtime.kernels import triton_decoder
from compile_kit.runtime.state import runtime

# A layer with fewer makes the picture, which ComfyUI would otherwise rearrange on the CPU.
FEWEST_CHANNELS = 16
# Wan's norm keeps the length of a pixel above 1e-12.
WAN_EPSILON = 1e-24


def is_known(decoder: Any) -> bool:
    """One that a node has compiled, patched or hooked is not."""
    module, name = type(decoder).__module__, type(decoder).__name__
    is_ours = runtime.features.is_on(FAST_H3_DECODING) if module == H3_VAE else DECODERS.get(module) == name
    return is_ours and not any(
        "forward" in vars(layer)
        or torch_private.hooks_of(layer)
        or not type(layer).__module__.startswith(("comfy.", "torch.nn."))
        # Hunyuan's video decoder shares its class with those for pictures, and its padding would take more VRAM.
        or type(layer).__name__ in ("CarriedConv3d", "VideoConv3d")
        for layer in decoder.modules()
    )


@contextmanager
def with_our_kernels(vae: Any) -> Iterator[None]:
    patches, activated, decoder = Patches(), [], vae.decoder
    try:
        if type(vae).__module__ == H3_VAE:
            patches.set(vae, "tiled_decode", partial(_h3_tiles_in_pairs, vae, vae.tiled_decode))
        patches.set(decoder, "forward", partial(_without_falling_back_to_tiles, decoder.forward))
        for layer in decoder.modules():
            if isinstance(layer, nn.Conv2d | nn.Conv3d):
                patches.set(layer, "_conv_forward", partial(_convolve, layer, layer._conv_forward))
            for norms, activation in _activated_norms(layer):
                if all(map(_kernel_for, norms)):
                    patches.set(activation, "forward", lambda x: x)
                    activated += norms
            if kernel := _kernel_for(layer):
                patches.set(layer, "forward", partial(kernel, layer, then_silu=layer in activated))
            if type(layer).__module__ == H3_VAE and (fused := H3_LAYERS.get(type(layer).__name__)):
                patches.set(layer, "forward", partial(fused, layer))
        yield
    finally:
        patches.take_out()


def _without_falling_back_to_tiles(forward: Function, *args: Any, **kwargs: Any) -> Any:
    """ComfyUI does that when VRAM runs out, and its own kernels must have their try first."""
    try:
        return forward(*args, **kwargs)
    except Exception as error:
        if not memory.is_exhausted(error):
            raise
    raise RuntimeError("they ran out of memory")


def _activated_norms(layer: Any) -> Iterator[tuple[list[Any], Any]]:
    """Each SiLU that gets nothing but the results of norms, with those. The comparison with stock proves it."""
    if isinstance(layer, nn.Sequential):
        yield from (([norm], after) for norm, after in itertools.pairwise(layer) if isinstance(after, nn.SiLU))
    elif hasattr(layer, "norm1") and hasattr(layer, "norm2") and not getattr(layer, "timestep_conditioning", False):
        yield from (([layer.norm1, layer.norm2], part) for part in layer.children() if isinstance(part, nn.SiLU))


def _kernel_for(layer: Any) -> Function | None:
    if type(layer) is comfy.ops.disable_weight_init.GroupNorm:
        return _group_norm if layer.affine else None
    if type(layer).__name__ == "RMS_norm":
        return _wan_norm if layer.channel_first and layer.bias is None else None
    return _pixel_norm if type(layer).__name__ == "PixelNorm" and layer.dim == 1 else None


def _group_norm(layer: Any, x: Any, then_silu: bool) -> Any:
    weight, bias, stream = comfy.ops.cast_bias_weight(layer, x, offloadable=True)
    try:
        return triton_decoder.group_norm(x, layer.num_groups, weight, bias, layer.eps, then_silu)
    finally:
        comfy.ops.uncast_bias_weight(layer, weight, bias, stream)


def _wan_norm(layer: Any, x: Any, then_silu: bool) -> Any:
    return triton_decoder.rms_norm(x, layer.gamma, WAN_EPSILON / x.shape[1], then_silu)


def _pixel_norm(layer: Any, x: Any, then_silu: bool) -> Any:
    return triton_decoder.rms_norm(x, x.new_ones(x.shape[1], dtype=torch.float32), layer.eps, then_silu)


def _convolve(layer: Any, stock: Function, x: Any, weight: Any, bias: Any, **options: Any) -> Any:
    runtime.idle.give_way()
    if layer.out_channels < FEWEST_CHANNELS:
        return stock(x, weight, bias, **options).contiguous()
    if layer.padding_mode == "reflect" and layer.padding == (0, 1, 1) and not any(options.values()):
        x = triton_decoder.with_reflected_edges(x)
        result = torch.conv3d(x, weight, None, layer.stride, 0, layer.dilation, layer.groups)
    else:
        result = stock(triton_decoder.channels_last(x), weight, None, **options)
    return result if bias is None else triton_decoder.with_bias(result, bias)


def _h3_tiles_in_pairs(vae: Any, stock: Function, latent: Any) -> Any:
    """On one tile at a time, a fast card waits for Python."""
    ratio, decode, patches, decoded = vae.vae_ratio, vae._decode_pixels, Patches(), list[Any]()
    rows, columns = (list(zip(*vae.split_tiles(size * ratio)[:2], strict=True)) for size in latent.shape[-2:])
    tiles = [
        latent.narrow(-2, top // ratio, height // ratio).narrow(-1, left // ratio, width // ratio)
        for (top, height), (left, width) in itertools.product(rows, columns)
    ]

    def next_result(wanted: Any) -> Any:
        if not decoded:
            decoded.extend(decode(torch.cat(tiles[:2])).split(len(latent)))
        if not tiles.pop(0).is_set_to(wanted):
            raise UpstreamChanged("H3's decoder cuts its tiles in another way")
        return decoded.pop(0)

    patches.set(vae, "_decode_pixels", next_result)
    try:
        return stock(latent)
    finally:
        patches.take_out()


def _h3_attention(layer: Any, x: Any, rotations: Any) -> Any:
    """q and k are normed and rotated where they lie, by the kernel that H3's diffusion model uses."""
    import comfy_kitchen

    runtime.idle.give_way()
    q, k, v = layer.to_qkv(x).unflatten(-1, (layer.heads, 3, -1)).unbind(-2)
    ones = q.new_ones(layer.dim_head)
    comfy_kitchen.rms_rope_split_half_(q, k, rotations, ones, ones, layer.norm_q.eps, 2 * rotations.shape[-3])
    q, k, v = (part.transpose(1, 2) for part in (q, k, v))
    attended = sys.modules[H3_VAE].optimized_attention(q, k, v, layer.heads, skip_reshape=True)
    del q, k, v
    return layer.to_out(attended.nan_to_num_())


def _h3_feed_forward(layer: Any, x: Any) -> Any:
    """Tile by tile, and over the norm's result, so that a pair needs no more VRAM than stock does for one."""
    for tile in x:
        tile.copy_(layer.w2(triton_decoder.swiglu(layer.w1(tile))))
    return x


H3_LAYERS: dict[str, Function] = {"Attention": _h3_attention, "FeedForward": _h3_feed_forward}
