"""Installs made of empty files, for what doctor and retrofit decide by names and versions."""

from kit.upkeep import package_files, write

MATCHED = {"torch": "2.9.1+cu128", "triton-windows": "3.5.1.post24", "sageattention": "2.2.0+cu128torch2.9.1.post6"}
TRITON_FILES = (
    "__init__.py",
    "runtime/tcc/tcc.exe",
    *(f"backends/nvidia/{name}" for name in ("bin/ptxas.exe", "include/cuda.h", "lib/x64/cuda.lib")),
)


def code_of(name, version):
    if name.startswith("triton"):
        return {f"triton/{path}": version for path in TRITON_FILES}
    files = {f"{name}/__init__.py": version}
    if name == "torch":
        cuda, hip = ("'12.8'" if "+cu" in version else None), ("'7.0'" if "rocm" in version else None)
        files["torch/version.py"] = f"cuda: Optional[str] = {cuda}\nhip: Optional[str] = {hip}\n"
    return files


def fake_python(folder):
    names = ("python.exe", "python313.dll", "python313.zip", "Include/Python.h", "Include/pyconfig.h")
    write(folder, dict.fromkeys((*names, "libs/python313.lib"), ""))
    write(folder, {"Include/patchlevel.h": '#define PY_VERSION "3.13.9"'})


def fake_packages(prefix, changes=None):
    for name, version in (MATCHED | (changes or {})).items():
        if version:
            write(prefix / "Lib/site-packages", package_files(name, version, files=code_of(name, version)))


def fake_portable(root, changes=None):
    fake_python(root / "python_embeded")
    fake_packages(root / "python_embeded", changes)
    write(root, {"ComfyUI/main.py": "", "ComfyUI/requirements.txt": "torch\n", "run_nvidia_gpu.bat": ""})
    return root
