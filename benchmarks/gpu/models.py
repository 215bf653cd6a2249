"""The models that are measured: the names and shapes of their checkpoints, and the size of their inputs."""

from dataclasses import dataclass

Shapes = dict[str, tuple[int, ...]]

TEXT_TOKENS = 512
TEXT_WIDTH = 4096
POOLED_WIDTH = 768
HEAD_SIZE = 128


@dataclass(frozen=True)
class Model:
    """`noise` is the error allowed: twice the distance of eager bf16 from fp32, an eighth of that for fp16 with its
    three more bits, and for fp8 the distance between two eager runs."""

    title: str
    shapes: Shapes
    dtype: str
    latent: tuple[int, ...]
    noise: float
    scaled_fp8: bool = False

    def main_layers(self) -> list[str]:
        """The attention and MLP layers: those that fp8 checkpoints quantise, and that LoRAs patch."""
        matrices = (name.removesuffix(".weight") for name, shape in self.shapes.items() if len(shape) == 2)
        return [name for name in matrices if "blocks." in name and "mod" not in name]


def _linears(prefix: str, sizes: dict[str, tuple[int, int]]) -> Shapes:
    shapes: Shapes = {}
    for name, (inputs, outputs) in sizes.items():
        shapes |= {f"{prefix}{name}.weight": (outputs, inputs), f"{prefix}{name}.bias": (outputs,)}
    return shapes


def flux_shapes(double_blocks: int, single_blocks: int, width: int = 3072) -> Shapes:
    ends = {"img_in": (64, width), "txt_in": (TEXT_WIDTH, width), "final_layer.linear": (width, 64)}
    shapes = _linears("", ends | {"final_layer.adaLN_modulation.1": (width, 2 * width)})
    for name, inputs in (("time_in", 256), ("guidance_in", 256), ("vector_in", POOLED_WIDTH)):
        shapes |= _linears(f"{name}.", {"in_layer": (inputs, width), "out_layer": (width, width)})
    double = {"mod.lin": (width, 6 * width), "attn.qkv": (width, 3 * width), "attn.proj": (width, width)}
    double |= {"mlp.0": (width, 4 * width), "mlp.2": (4 * width, width)}
    for prefix in (f"double_blocks.{index}.{side}_" for index in range(double_blocks) for side in ("img", "txt")):
        shapes |= _linears(prefix, double)
        shapes |= {f"{prefix}attn.norm.{name}_norm.scale": (HEAD_SIZE,) for name in ("query", "key")}
    single = {"modulation.lin": (width, 3 * width), "linear1": (width, 7 * width), "linear2": (5 * width, width)}
    for prefix in (f"single_blocks.{index}." for index in range(single_blocks)):
        shapes |= _linears(prefix, single)
        shapes |= {f"{prefix}norm.{name}_norm.scale": (HEAD_SIZE,) for name in ("query", "key")}
    return shapes


def wan_shapes(blocks: int, width: int = 1536, hidden: int = 8960) -> Shapes:
    shapes: Shapes = {"patch_embedding.weight": (width, 16, 1, 2, 2), "patch_embedding.bias": (width,)}
    shapes |= {"head.modulation": (1, 2, width)}
    shapes |= _linears("text_embedding.", {"0": (TEXT_WIDTH, width), "2": (width, width)})
    shapes |= _linears("time_embedding.", {"0": (256, width), "2": (width, width)})
    shapes |= _linears("", {"time_projection.1": (width, 6 * width), "head.head": (width, 64)})
    for prefix in (f"blocks.{index}." for index in range(blocks)):
        for attention in ("self_attn", "cross_attn"):
            shapes |= _linears(f"{prefix}{attention}.", dict.fromkeys("qkvo", (width, width)))
            shapes |= {f"{prefix}{attention}.norm_{name}.weight": (width,) for name in "qk"}
        shapes |= _linears(f"{prefix}ffn.", {"0": (width, hidden), "2": (hidden, width)})
        shapes |= {f"{prefix}norm3.weight": (width,), f"{prefix}norm3.bias": (width,)}
        shapes |= {f"{prefix}modulation": (1, 6, width)}
    return shapes


_IMAGE_1024 = (1, 16, 128, 128)
MODELS = {
    "flux": Model("Flux bf16", flux_shapes(19, 38), "bfloat16", _IMAGE_1024, noise=2.1e-2),
    "flux-fp8": Model("Flux fp8", flux_shapes(19, 38), "bfloat16", _IMAGE_1024, noise=5.5e-2, scaled_fp8=True),
    # The 1.3B model, for 33 frames of 832x480.
    "wan": Model("Wan fp16", wan_shapes(30), "float16", (1, 16, 9, 60, 104), noise=2.6e-3),
    "flux-short": Model("Short Flux bf16", flux_shapes(4, 8), "bfloat16", _IMAGE_1024, noise=2.1e-2),
}
