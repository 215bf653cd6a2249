import json
import runpy
import sys

import pytest

from compile_kit.diagnosis.checks.report import Report
from compile_kit.diagnosis.checks.result import failed, passed, skipped
from entry_points.checkouts import CHECKOUT, run
from support.repositories import write_files

NIGHTLY = (sys.executable, CHECKOUT / "scripts/lib/nightly.py")


def write_report(folder, kind, *results):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"bundle.{kind}.json").write_text(json.dumps(Report(results, "Windows").to_json()))


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (passed("shims", "equal"), ""),
        (skipped("shims", "the model is gone"), "the model is gone"),
        (passed("shims", "equal", "one stepped aside"), "one stepped aside"),
        (passed("torch-build", "fine"), "no check of the shims"),
    ],
)
def test_shims_that_were_not_proven_ring(tmp_path, result, complaint):
    write_report(tmp_path, "report", result)
    done = run(*NIGHTLY, "proven", tmp_path)
    assert done.returncode == bool(complaint) and complaint in done.stderr


def test_a_fast_path_that_was_not_proven_rings_and_a_notice_does_not(tmp_path):
    noticed = passed("shims", "equal. This ComfyUI is newer than any that the shims have run on")
    write_report(tmp_path, "report", noticed, passed("fast-compiler", "loaded"), skipped("gpu-sage", "no card"))
    assert run(*NIGHTLY, "proven", tmp_path).returncode == 0
    write_report(tmp_path, "report", noticed, skipped("fast-compiler", "no process"))
    assert "no process" in run(*NIGHTLY, "proven", tmp_path).stderr


def test_the_issue_holds_the_red_reports_as_text_within_the_limit(tmp_path):
    """tests/rehearsal opens and closes it."""
    write_report(tmp_path / "a", "report", passed("shims", "equal"))
    write_report(tmp_path / "b", "failed", failed("shims", "differs\n```\r# @someone", "check-crashed"))
    write_files(tmp_path, {"b/red": "cuda-13.0\n", "c/red": "studio\n", "c/build.log": ("x" * 5000 + "\n") * 100})
    body = "\n".join(runpy.run_path(str(NIGHTLY[1]))["sections"](tmp_path))
    assert "failed shims: differs" in body and "@someone [check-crashed]" in body and len(body) < 65_536 / 4
    assert [line for line in body.splitlines() if line and line[:4] != "    "] == ["### cuda-13.0", "### studio"]


def test_a_report_that_was_cut_short_does_not_stop_the_alarm(tmp_path):
    write_files(tmp_path, {"a/red": "cpu\n", "a/bundle.failed.json": '{"checks": [{', "a/build.log": "disk full\n"})
    (section,) = runpy.run_path(str(NIGHTLY[1]))["sections"](tmp_path)
    assert "report cannot be read" in section and "disk full" in section


def test_a_release_says_that_it_fell_back_however_latest_was_typed():
    about_comfyui = runpy.run_path(str(CHECKOUT / "scripts/lib/release.py"))["about_comfyui"]
    assert "did not build and verify" in about_comfyui("0.33.0", "Latest", "pin", "v0.40.0")


def test_the_releases_text_takes_a_section_whole_and_goes_without_one_that_was_removed():
    as_markdown = runpy.run_path(str(CHECKOUT / "scripts/lib/release.py"))["as_markdown"]
    readme = "Steps\n  - One\n    more.\n\n  - Two.\n\nOther\n  Text.\n"
    assert as_markdown(readme, "Steps") == "## Steps\n\n- One more.\n\n- Two.\n"
    assert as_markdown(readme, "Never run on real Windows") == ""


def test_a_run_in_which_every_check_was_skipped_is_not_called_verified():
    assert Report((skipped("gpu-sage", "no card"),), "Windows").summary().startswith("No check ran")
