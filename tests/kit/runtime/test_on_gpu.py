"""These run where pytest's own Python has a CUDA torch and a card, and are skipped elsewhere."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from compile_kit.system import hardware

pytestmark = pytest.mark.skipif(
    not (importlib.util.find_spec("torch") and hardware.probe()), reason="needs torch and an NVIDIA card"
)
CUDA_GRAPHS = ["cuda_graphs_by_mode", "cuda_graphs_by_backend"]
MIXED = ["mixed_devices", "mixed_devices_with_any_size"]


def facts_of(parts, cache, **environment):
    environment = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(cache)} | environment
    command = [sys.executable, Path(__file__).with_name("scenarios") / "on_gpu.py", *parts]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.rpartition("FACTS ")[2])


def test_gpu_work_is_compiled_beside_cpu_work_with_no_cpp_compiler(tmp_path):
    for facts in facts_of(MIXED, tmp_path).values():
        assert facts.get("kernels"), facts
        assert facts["error"] < 1e-5
        assert not any("one graph needs" in line for line in facts["log"])


def test_without_the_shims_those_graphs_fail(tmp_path):
    settings = {"COMFY_BUNDLE_DISABLE_SHIMS": "all", "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    facts = facts_of(["mixed_devices", "cuda_graphs_by_mode"], tmp_path, **settings)
    assert "C++ compiler" in facts["mixed_devices"]["raised"]
    assert "checkPoolLiveAllocations" in facts["cuda_graphs_by_mode"]["raised"]


@pytest.mark.parametrize("allocator", ["cudaMallocAsync", "native"])
def test_cuda_graphs_are_recorded_only_with_the_native_allocator(allocator, tmp_path):
    for facts in facts_of(CUDA_GRAPHS, tmp_path, PYTORCH_CUDA_ALLOC_CONF=f"backend:{allocator}").values():
        assert facts.get("recorded") is (allocator == "native"), facts
        assert facts["error"] < 1e-3


def test_a_block_with_a_nodes_own_triton_kernel_is_refused_in_plain_words(tmp_path):
    (facts,) = facts_of(["node_with_a_triton_kernel"], tmp_path).values()
    assert "a Triton kernel of its own" in facts["raised"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows' driver spills into RAM instead")
def test_the_compiling_process_gets_onto_a_card_that_was_full(tmp_path):
    (facts,) = facts_of(["compiling_process_on_a_full_card"], tmp_path).values()
    assert facts.get("said") == ["full", "full", "2.0"], facts


@pytest.mark.skipif(not importlib.util.find_spec("sageattention"), reason="needs SageAttention")
def test_sage_runs_in_one_graph_and_falls_back_for_what_it_cannot_do(tmp_path):
    extremes = ["sage_on_extreme_values", "packed_sage_on_extreme_values"]
    facts = facts_of(["sage_kernel", "sage_kernel_by_name", "sage_head_too_large", "sage_masked", *extremes], tmp_path)
    for extreme in map(facts.pop, extremes):
        assert extreme.get("was_finite") is False and extreme["error"] < 0.1, extreme
    for kernel in (facts.pop("sage_kernel"), facts.pop("sage_kernel_by_name")):
        assert (kernel.get("k_intact"), kernel["log"]) == (True, []), kernel
        assert 0 < kernel["error"] < 0.1
    for fallback in facts.values():
        assert len(fallback["log"]) == 1, fallback
        assert fallback["error"] < 1e-3
