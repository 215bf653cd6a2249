import json

import pytest

from compile_kit.diagnosis.checks.reading import check_headers, check_path_length
from support.repositories import write_files
from support.world import SITE


@pytest.mark.parametrize(
    ("package", "status"), [("torch", "failed"), ("torch-2.13.0.dist-info", "passed"), ("torchsde", "passed")]
)
def test_a_long_path_fails_for_the_matched_set_and_warns_elsewhere(tmp_path, package, status):
    path = f"{SITE}/{package}/".ljust(180, "x")
    result = check_path_length(write_files(tmp_path, {"bundle/files.json": json.dumps({"files": {path: [0, 0]}})}))
    assert result.status == status
    assert "leaves 54 characters" in result.detail + "".join(result.warnings)


@pytest.mark.parametrize(
    ("path", "content", "fault", "says"),
    [
        ("include/cpython/object.h", None, "python-headers-missing", "cpython/object.h is missing"),
        ("include/cpython/object.h", "", "python-headers-missing", "cpython/object.h is empty"),
        ("include/Python.h", "\0\0\0", "python-headers-missing", "Python.h is empty"),
        ("libs/python313.lib", "", "python-libs-missing", "python313.lib is empty"),
        ("include/cpython/object.h", "from a guide's zip\r\n", None, "are there"),
        ("include/greenlet/greenlet.h", None, None, "are there"),
    ],
)
def test_every_header_that_came_with_python_must_be_there(tmp_path, path, content, fault, says):
    names = ("include/Python.h", "include/pyconfig.h", "include/cpython/object.h", "include/greenlet/greenlet.h")
    shipped = {f"python_embeded/{name}": "text" for name in (*names, "libs/python313.lib")}
    listed = {"bundle/files.json": json.dumps({"files": dict.fromkeys(shipped, (4, 0))})}
    present = {name: text for name, text in (shipped | {f"python_embeded/{path}": content}).items() if text is not None}
    result = check_headers(write_files(tmp_path, present | listed), "3.13.7")
    assert result.fault == fault and says in result.detail
