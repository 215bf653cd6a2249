import pytest

from support.bundles import faults

pytestmark = pytest.mark.real


def test_it_starts_and_runs_a_workflow(comfyui_bundle):
    results = comfyui_bundle.verify("reading", "comfyui")
    assert faults(results) == {}
    assert results["comfyui-workflow"].status == "passed"


def test_a_built_in_node_that_does_not_import_is_named(comfyui_bundle, tmp_path):
    bundle = comfyui_bundle.clone(tmp_path / "My AI & 工具 (x)")
    bundle.replace("ComfyUI/comfy_extras/nodes_canny.py", "import absent_library")
    results = bundle.verify("comfyui")
    assert faults(results) == {"comfyui-nodes": "node-import-failed"}
    assert "nodes_canny.py (No module named 'absent_library')" in results["comfyui-nodes"].detail
