"""Measures the shims on a real GPU, inside a real ComfyUI. docs/gpu-benchmark.md has the method and the results."""
