"""Small decoders of the real ComfyUI under the fast launcher, with our kernels in Triton's interpreter."""

import os
import tempfile
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch
from real_comfyui import comfy
from scenario import distance, report

from compile_kit.runtime import timings
from compile_kit.runtime.comfyui import decoding
from compile_kit.runtime.kernels import triton_decoder
from compile_kit.runtime.state import runtime


def picture_model():
    parts = "comfy.ldm.modules.diffusionmodules.model"
    sizes = {"ch": 32, "ch_mult": [1, 2], "num_res_blocks": 0, "z_channels": 4, "in_channels": 3, "out_ch": 3}
    params = sizes | {"double_z": True, "resolution": 32, "attn_resolutions": []}
    return comfy.sd.AutoencodingEngine(
        regularizer_config={"target": "comfy.ldm.models.autoencoder.DiagonalGaussianRegularizer"},
        encoder_config={"target": f"{parts}.Encoder", "params": params},
        decoder_config={"target": f"{parts}.Decoder", "params": params},
    )


def wan_model():
    return comfy.ldm.wan.vae.WanVAE(16, 4, [1, 2], 0, temperal_downsample=[True])


def ltx_model(timestep_conditioning=False):
    blocks = [["res_x", {"num_layers": 1}], ["compress_all", {"residual": True, "multiplier": 2}]]
    config = {"dims": 3, "latent_channels": 128, "blocks": blocks, "norm_layer": "pixel_norm", "patch_size": 1}
    config |= {"encoder_base_channels": 16, "decoder_base_channels": 16, "timestep_conditioning": timestep_conditioning}
    model = comfy.ldm.lightricks.vae.causal_video_autoencoder.VideoVAE(config=config)
    model.comfy_has_chunked_io = False  # It would size the result for a decoder of the usual depth.
    return model


def h3_model():
    parts = comfy.ldm.minimax.vae
    with mock.patch.object(parts, "ViT3DDecoder", partial(parts.ViT3DDecoder, num_layers=2, heads=2)):
        sizes = {"ch": 32, "ch_mult": (1, 1), "space_down": (2, 1), "time_down": (2, 2), "num_res_blocks": 1}
        return parts.MiniMaxH3VideoVAE(**sizes, tile_size=4, tile_overlap_min=2)


FAMILIES = {
    "h3": (h3_model, (1, 24, 2, 2, 4)),  # Three tiles.
    "flux": (picture_model, (2, 4, 5, 6)),
    "wan": (wan_model, (1, 4, 5, 3, 4)),
    "qwen": (wan_model, (1, 4, 1, 3, 4)),
    "ltx": (ltx_model, (1, 128, 2, 3, 4)),
    "ltx with noise": (lambda: ltx_model(True), (1, 128, 2, 3, 4)),
}


def load(family):
    make, shape = FAMILIES[family]
    torch.manual_seed(0)
    vae = comfy.sd.VAE(sd={})
    vae.first_stage_model = model = make().eval()
    for name, tensor in model.state_dict().items():
        spread = tensor[0].numel() ** -0.5 if tensor.ndim > 1 and "gamma" not in name else 0.3
        tensor.copy_(torch.randn(tensor.shape) * spread + (spread == 0.3 and not name.endswith("bias")))
    vae.device = vae.output_device = torch.device("cpu")
    vae.vae_dtype, vae.latent_dim, vae.upscale_ratio = torch.float32, len(shape) - 2, 2
    vae.process_output = lambda pixels: pixels
    vae.patcher = comfy.model_patcher.ModelPatcher(model, vae.device, vae.device)
    return vae, torch.randn(shape)


def decoded(vae, latent, is_fast=True, method="decode"):
    """The picture, and whether our kernels had a part in it."""
    torch.manual_seed(1)
    with (
        mock.patch.dict(os.environ, COMFY_BUNDLE_FAST=str(int(is_fast))),
        mock.patch.object(triton_decoder, "with_bias", wraps=triton_decoder.with_bias) as biases,
        mock.patch.object(triton_decoder, "swiglu", wraps=triton_decoder.swiglu) as gates,
    ):
        return getattr(vae, method)(latent), biases.called or gates.called


@contextmanager
def on_a_card(ours_ms=1):
    """With an empty cache. The interpreter is slow, so the times are made up."""

    def milliseconds(work, device, repeats):
        return ours_ms if work.args == (True,) else 2

    runtime.forget_what_was_learnt()
    with (
        mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=tempfile.mkdtemp(), COMFY_BUNDLE_WAIT_FOR_COMPILE=""),
        mock.patch.object(decoding, "has_kernels", lambda device: True),
        mock.patch.object(timings, "milliseconds", milliseconds),
    ):
        yield


def after_idle_time(vae, latent):
    decoded(vae, latent + 1)
    runtime.idle.do_all()
    return decoded(vae, latent)


def families():
    found = {}
    for family in FAMILIES:
        vae, latent = load(family)
        stock, _ = decoded(vae, latent, False)
        with on_a_card():
            picture, is_ours = after_idle_time(vae, latent)
            again, _ = decoded(vae, latent, False)
        found[family] = {"ours": is_ours, "error": distance(picture, stock), "stock_after": torch.equal(again, stock)}
    return {"families": found}


def same_bits():
    vae, old = load("flux")
    with on_a_card():
        cold = decoded(vae, old)
        warm = after_idle_time(vae, new := old * 2)
        with mock.patch.object(triton_decoder, "group_norm", side_effect=torch.OutOfMemoryError):
            decoded(vae, new)
        runtime.forget_what_was_learnt()
        again = [decoded(vae, latent) for latent in (old, new)]
    same = [torch.equal(first[0], second[0]) for first, second in zip((cold, warm), again, strict=True)]
    return {"ours": [run[1] for run in (cold, warm, *again)], "same": same}


def tiles():
    vae, latent = load("flux")
    stock, _ = decoded(vae, latent, False, "decode_tiled")
    with on_a_card():
        after_idle_time(vae, latent)
        picture, is_ours = decoded(vae, latent, True, "decode_tiled")
    return {"ours": is_ours, "error": distance(picture, stock)}


def reasons_for_stock():
    """Whether each gives stock's bits."""

    def gives_stock(change=lambda block: None, **card):
        vae, latent = load("flux")
        change(vae.first_stage_model.decoder.mid.block_1)
        with on_a_card(**card):
            return torch.equal(after_idle_time(vae, latent)[0], decoded(vae, latent, False)[0])

    def scale_after_the_norm(block):
        """As an update might: the SiLU no longer gets the norm's result."""

        def forward(self, x, *rest):
            return x + self.conv1(self.swish(self.norm1(x) * -3))

        block.__class__ = type(
            "ResnetBlock", (type(block),), {"forward": forward, "__module__": type(block).__module__}
        )

    def run_out_past_the_corner(x, bias, stock=triton_decoder.with_bias):
        if len(x) > 1:
            raise torch.OutOfMemoryError("out of memory")
        return stock(x, bias)

    found = {
        "nothing": gives_stock(),
        "slower": gives_stock(ours_ms=3),
        "a hook": gives_stock(lambda block: block.norm1.register_forward_hook(lambda *seen: None)),
        "another order": gives_stock(scale_after_the_norm),
    }
    with mock.patch.object(triton_decoder, "with_bias", run_out_past_the_corner):
        found["no VRAM"] = gives_stock()
    return {"stock": found}


def cancel_with_no_job():
    import execution

    vae, latent = load("flux")
    with on_a_card():
        decoded(vae, latent + 1)
        comfy.model_management.interrupt_current_processing()
        while runtime.idle.pending():
            execution.PromptQueue(mock.Mock()).get(0.5)
        return {"ours": decoded(vae, latent)[1]}


if __name__ == "__main__":
    report(families, same_bits, tiles, reasons_for_stock, cancel_with_no_job)
