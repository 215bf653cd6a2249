import importlib.metadata
import importlib.util
import inspect
import shutil
import sys
from dataclasses import replace
from unittest import mock

import pytest

from compile_kit import faults
from compile_kit.diagnosis.checks import gpu
from compile_kit.install.manifest import Checkout, Manifest, Package
from compile_kit.runtime.features import Patches
from compile_kit.system import hardware
from compile_kit.system.hardware import Card, Hardware

IDS = ["gpu-triton", "gpu-torch-compile", "gpu-torch-compile-stream", "gpu-sage", "gpu-kernels"]
CUDA_SET = {"torch": "2.14.1+cu130", "triton-windows": "3.8.0.post29", "sageattention": "1.0.6"}


def manifest_of(versions, gpus=("sm_75", "sm_86", "sm_120")):
    packages = [Package(name, version, "pypi", "", "") for name, version in versions.items()]
    return Manifest("test", "0", "3.13", list(gpus), packages)


def machine(gpu="sm_86", driver="580.88"):
    return Hardware(driver, "13.0", [Card("Test Card", gpu)])


@pytest.fixture
def run(monkeypatch, tmp_path):
    """With each measurement replaced, and torch made unimportable."""
    monkeypatch.setitem(sys.modules, "torch", None)
    for check in IDS:
        monkeypatch.setitem(gpu.CHECKS, check, lambda: "It ran")

    def run(manifest, found, usable=None):
        monkeypatch.setattr(hardware, "probe", lambda: found)
        monkeypatch.setattr("compile_kit.system.hardware.usable_card", lambda: usable or found.cards[0])
        return {result.id: result for result in gpu.run(tmp_path, manifest)}

    return run


@pytest.mark.parametrize(
    ("versions", "found", "reason"),
    [
        (CUDA_SET, None, "No NVIDIA driver"),
        (CUDA_SET | {"torch": "2.14.1"}, machine(), "CPU only"),
        (CUDA_SET, machine(driver="560.94"), "560.94"),
        (CUDA_SET, machine("sm_61"), "sm_61"),
        (CUDA_SET, machine("sm_90"), "not among this bundle's GPUs"),
    ],
)
def test_every_check_is_skipped_with_its_reason(run, versions, found, reason):
    results = run(manifest_of(versions), found)
    assert list(results) == IDS
    assert all(result.status == "skipped" and reason in result.detail for result in results.values())


def test_only_sage_is_skipped_on_a_card_that_it_does_not_run_on(run):
    results = run(manifest_of(CUDA_SET), machine("sm_75"))
    assert [result.status for result in results.values()] == ["passed", "passed", "passed", "skipped", "passed"]


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (ImportError("cannot import name 'triton_key' from 'triton.compiler.compiler'"), "torch-triton-mismatch"),
        (RuntimeError("nothing that the catalogue knows"), "check-crashed"),
    ],
)
def test_an_error_is_named_and_the_later_checks_still_run(run, monkeypatch, error, fault):
    def measure():
        raise error

    monkeypatch.setitem(gpu.CHECKS, "gpu-torch-compile", measure)
    results = run(manifest_of(CUDA_SET), machine())
    assert [result.status for result in results.values()] == ["passed", "failed", "passed", "passed", "passed"]
    assert results["gpu-torch-compile"].fault == faults.describe(fault).id


def test_the_card_that_cuda_takes_is_the_one_that_is_judged(run):
    results = run(manifest_of(CUDA_SET), machine("sm_120"), Card("Second Card", "sm_86"))
    assert {result.detail for result in results.values()} == {"It ran on Second Card"}


@pytest.mark.parametrize(
    "message",
    [
        "CUDA out of memory. Tried to allocate 20.00 MiB",
        "Triton Error [CUDA]: out of memory",
        "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_a_busy_card_is_skipped_but_a_wrong_result_still_fails(run, monkeypatch, message):
    monkeypatch.setitem(gpu.CHECKS, "gpu-triton", mock.Mock(side_effect=RuntimeError(message)))
    monkeypatch.setitem(gpu.CHECKS, "gpu-sage", mock.Mock(side_effect=gpu._WrongResult("It is far from eager")))
    results = run(manifest_of(CUDA_SET), machine())
    assert [result.status for result in results.values()] == ["skipped", "passed", "passed", "failed", "passed"]
    assert "busy" in results["gpu-triton"].detail


@pytest.mark.skipif(not (importlib.util.find_spec("torch") and hardware.probe()), reason="needs torch and a card")
class TestOnACard:
    @pytest.fixture
    def manifest(self):
        import torch

        versions = {"torch": torch.__version__, "sageattention": importlib.metadata.version("sageattention")}
        built = manifest_of(versions, [card.gpu for card in hardware.probe().cards])
        return replace(built, comfyui=Checkout("ComfyUI"))

    @pytest.fixture
    def root(self, tmp_path, comfyui_dir, monkeypatch):
        shutil.copytree(comfyui_dir, tmp_path / "ComfyUI")
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
        return tmp_path

    def only(self, check, root, manifest, monkeypatch):
        monkeypatch.setattr(gpu, "CHECKS", {name: measure for name, measure in gpu.CHECKS.items() if name == check})
        result = next(gpu.run(root, manifest))
        print(result)
        assert (result.id, result.status) == (check, "failed")
        return result

    def test_every_check_passes(self, manifest, root):
        results = list(gpu.run(root, manifest))
        print(*results, sep="\n")
        assert [(result.id, result.status) for result in results] == [(check, "passed") for check in (*IDS, "gpu-fast")]

    @pytest.mark.parametrize("factor", [0.5, float("nan")])
    def test_a_wrong_sage_fails_though_the_shim_would_repair_it(self, manifest, tmp_path, monkeypatch, factor):
        import sageattention

        from compile_kit.runtime.kernels import sage

        right, patches = inspect.unwrap(sageattention.sageattn), Patches()
        patches.set(sageattention, "sageattn", lambda q, k, v, tensor_layout=0, is_causal=0: right(q, k, v) * factor)
        sage.wrap_kernels(sageattention, patches)
        try:
            assert self.only("gpu-sage", tmp_path, manifest, monkeypatch).fault == "sage-black-output"
        finally:
            patches.take_out()

    @pytest.mark.parametrize("check", ["gpu-triton", "gpu-kernels"])
    def test_a_triton_whose_launches_do_nothing_fails(self, manifest, tmp_path, monkeypatch, check):
        monkeypatch.setattr("triton.runtime.jit.JITFunction.run", lambda *arguments, **options: None)
        assert "from eager torch" in self.only(check, tmp_path, manifest, monkeypatch).detail

    def test_a_wrong_int8_rotation_fails(self, manifest, tmp_path, monkeypatch):
        from compile_kit.runtime.kernels import triton_int8

        right = triton_int8._hadamard
        monkeypatch.setattr(triton_int8, "_hadamard", lambda *place: right(*place).flip(0))
        assert "INT8" in self.only("gpu-kernels", tmp_path, manifest, monkeypatch).detail

    @pytest.mark.parametrize("check", ["gpu-torch-compile", "gpu-torch-compile-stream"])
    def test_a_torch_compile_that_runs_eagerly_fails(self, manifest, tmp_path, monkeypatch, check):
        monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda graph, *rest, **options: graph.forward)
        assert "generated no kernel" in self.only(check, tmp_path, manifest, monkeypatch).detail

    def test_a_launcher_that_cuts_stream_handles_fails_only_on_a_stream(self, manifest, tmp_path, monkeypatch):
        from triton.backends.nvidia.driver import CudaLauncher

        def launch(launcher, x, y, z, stream, *rest, stock=CudaLauncher.__call__):
            if stream:  # On Windows any handle but 0 is too large, and on Linux it need not be.
                raise OverflowError("Python int too large to convert to C long")
            return stock(launcher, x, y, z, stream, *rest)

        monkeypatch.setattr(CudaLauncher, "__call__", launch)
        monkeypatch.setattr("torch._inductor.config.use_static_cuda_launcher", False)
        monkeypatch.setattr("torch._inductor.config.use_static_triton_launcher", False, raising=False)
        assert "ran" in gpu.CHECKS["gpu-torch-compile"]()
        assert "C long" in self.only("gpu-torch-compile-stream", tmp_path, manifest, monkeypatch).detail

    def test_a_fast_launcher_that_stays_eager_fails(self, manifest, root, monkeypatch):
        product, ops = "return torch.nn.functional.linear(input, weight, bias)", root / "ComfyUI/comfy/ops.py"
        ops.write_text(ops.read_text().replace(product, f"{product} * 1.2"))
        assert "differs from eager" in self.only("gpu-fast", root, manifest, monkeypatch).detail
