"""A decoder's norms, biases and gates for pictures whose channels come last, which torch's own kernels are slow at.

A picture or video may have any layout, and comes back with its channels last. No size is compiled in, so one compile
serves a whole decoder.
"""

from typing import Any

import torch
import triton
import triton.language as tl

# Pixels and channels of a tile.
PIXELS, CHANNELS = 32, 64
PIXELS_IN_A_SUM = 16 * PIXELS


@triton.jit(do_not_specialize=["pixels", "activates"])
def _rms_norm(
    x: tl.tensor,
    gains: tl.tensor,
    result: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    epsilon: tl.tensor,
    activates: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    pixel = (tl.program_id(0).to(tl.int64) * height + tl.arange(0, height))[:, None]
    squares = tl.zeros((height, width), tl.float32)
    for start in range(0, channels, width):
        channel = (start + tl.arange(0, width))[None, :]
        values = tl.load(x + pixel * channels + channel, (pixel < pixels) & (channel < channels), 0.0).to(tl.float32)
        squares += values * values
    factor = tl.rsqrt(tl.sum(squares, 1)[:, None] / channels + epsilon)
    for start in range(0, channels, width):
        channel = (start + tl.arange(0, width))[None, :]
        inside = (pixel < pixels) & (channel < channels)
        values = tl.load(x + pixel * channels + channel, inside, 0.0).to(tl.float32) * factor
        values *= tl.load(gains + channel, channel < channels, 0.0)
        if activates:
            values *= tl.sigmoid(values)
        tl.store(result + pixel * channels + channel, values.to(result.dtype.element_ty), inside)


@triton.jit(do_not_specialize=["pixels"])
def _moments(
    x: tl.tensor,
    sums: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    each: tl.constexpr,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """Each program has a place of its own in `sums`. Atomic adds would make the bits depend on their order."""
    channel = tl.program_id(1) * width + tl.arange(0, width)
    total, squares = tl.zeros((height, width), tl.float32), tl.zeros((height, width), tl.float32)
    for start in range(0, each, height):
        pixel = (tl.program_id(0).to(tl.int64) * each + start + tl.arange(0, height))[:, None]
        inside = (pixel < pixels) & (channel[None, :] < channels)
        values = tl.load(x + pixel * channels + channel[None, :], inside, 0.0).to(tl.float32)
        total += values
        squares += values * values
    sums += tl.program_id(0) * 2 * channels + channel
    tl.store(sums, tl.sum(total, 0), channel < channels)
    tl.store(sums + channels, tl.sum(squares, 0), channel < channels)


@triton.jit(do_not_specialize=["pixels", "activates"])
def _affine(
    x: tl.tensor,
    gains: tl.tensor,
    shifts: tl.tensor,
    result: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    activates: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
) -> None:
    pixel = (tl.program_id(0).to(tl.int64) * height + tl.arange(0, height))[:, None]
    for start in range(0, channels, width):
        channel = (start + tl.arange(0, width))[None, :]
        inside = (pixel < pixels) & (channel < channels)
        values = tl.load(x + pixel * channels + channel, inside, 0.0).to(tl.float32)
        if gains is not None:
            values *= tl.load(gains + channel, channel < channels, 0.0)
        values += tl.load(shifts + channel, channel < channels, 0.0).to(tl.float32)
        if activates:
            values *= tl.sigmoid(values)
        tl.store(result + pixel * channels + channel, values.to(result.dtype.element_ty), inside)


@triton.jit
def _swiglu(x: tl.tensor, channels: tl.tensor, width: tl.constexpr) -> None:
    channel = tl.program_id(1) * width + tl.arange(0, width)
    x += tl.program_id(0).to(tl.int64) * 2 * channels + channel
    gates = tl.load(x, channel < channels, 0.0).to(tl.float32)
    values = tl.load(x + channels, channel < channels, 0.0) * gates * tl.sigmoid(gates)
    tl.store(x, values.to(x.dtype.element_ty), channel < channels)


def channels_last(x: Any) -> Any:
    """`contiguous` keeps the strides of a dimension of size 1, by which torch then mistakes the layout."""
    return _shaped_like(x, _rows(x))


def _rows(x: Any) -> Any:
    return x.movedim(1, -1).contiguous().view(-1, x.shape[1])


def _shaped_like(x: Any, rows: Any) -> Any:
    return rows.view(len(x), *x.shape[2:], x.shape[1]).movedim(-1, 1)


def _grid(rows: Any) -> tuple[int]:
    return (triton.cdiv(len(rows), PIXELS),)


def rms_norm(x: Any, gains: Any, epsilon: float, then_silu: bool) -> Any:
    """Over the channels of each pixel."""
    rows = _rows(x)
    result, gains = torch.empty_like(rows), gains.to(x.device, torch.float32).flatten()
    _rms_norm[_grid(rows)](rows, gains, result, *rows.shape, epsilon, int(then_silu), PIXELS, CHANNELS)
    return _shaped_like(x, result)


def group_norm(x: Any, groups: int, gains: Any, shifts: Any, epsilon: float, then_silu: bool) -> Any:
    pictures = _rows(x).unflatten(0, (len(x), -1))
    result, (pixels, channels) = torch.empty_like(pictures), pictures.shape[1:]
    parts = triton.cdiv(pixels, PIXELS_IN_A_SUM)
    for rows, target in zip(pictures, result, strict=True):
        sums = x.new_empty((parts, 2, groups, channels // groups), dtype=torch.float32)
        _moments[parts, triton.cdiv(channels, CHANNELS)](rows, sums, *rows.shape, PIXELS_IN_A_SUM, PIXELS, CHANNELS)
        mean, square = sums.sum((0, 3), dtype=torch.float64)[..., None] / (pixels * channels // groups)
        gain = gains.view(groups, -1) * ((square - mean * mean).clamp(min=0) + epsilon).rsqrt()
        shift = shifts.view(groups, -1) - mean * gain
        _affine[_grid(rows)](rows, gain.float(), shift.float(), target, *rows.shape, int(then_silu), PIXELS, CHANNELS)
    return _shaped_like(x, result)


def with_bias(x: Any, bias: Any) -> Any:
    """In place, if the channels come last already."""
    rows = _rows(x)
    _affine[_grid(rows)](rows, None, bias, rows, *rows.shape, 0, PIXELS, CHANNELS)
    return _shaped_like(x, rows)


def swiglu(tokens: Any) -> Any:
    """The first half of each token gates the second, and is overwritten. The result has a row for each token."""
    rows, channels, width = tokens.flatten(0, -2).contiguous(), tokens.shape[-1] // 2, PIXELS * CHANNELS
    _swiglu[len(rows), triton.cdiv(channels, width)](rows, channels, width)
    return rows[:, :channels]


def with_reflected_edges(x: Any) -> Any:
    """One more pixel on each side. torch's own padding would change the layout."""
    padded = x.new_empty((len(x), *x.shape[2:-2], x.shape[-2] + 2, x.shape[-1] + 2, x.shape[1])).movedim(-1, 1)
    padded[..., 1:-1, 1:-1] = x
    for edge, source in ((0, 2), (-1, -3)):
        padded[..., edge, 1:-1] = padded[..., source, 1:-1]
    for edge, source in ((0, 2), (-1, -3)):
        padded[..., edge] = padded[..., source]
    return padded
