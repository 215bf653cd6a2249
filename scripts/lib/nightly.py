"""The gate and the alarm of the nightly and of a release. Standard library and GitHub's `gh` only.

nightly.py proven FOLDER             fails unless the report in FOLDER proves the shims and the fast path
nightly.py alarm RESULT FOLDER RUN   keeps one issue open, with the reports below FOLDER, until RESULT is `success`
"""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

TITLE = "The nightly is red"
# GitHub takes 65,536 characters in an issue.
_LONGEST_SECTION = 15_000
_LAST_LINES = 40


def checks_in(folder: Path) -> list[dict[str, Any]]:
    reports = sorted((*folder.glob("*.failed.json"), *folder.glob("*.report.json")))
    return [check for path in reports for check in json.loads(path.read_bytes())["checks"]]


def unproven_shims(folder: Path) -> list[str]:
    """A user's build may skip the comparison. Here that would silence the alarm."""
    checks = [check for check in checks_in(folder) if check["id"].startswith(("shims", "fast-"))]
    problems = [describe(check) for check in checks if check["status"] != "passed" or check["warnings"]]
    has_shims = any(check["id"].startswith("shims") for check in checks)
    return problems if has_shims else ["The report has no check of the shims."]


def describe(check: dict[str, Any]) -> str:
    fault = [f"[{check['fault']}]"] if check["fault"] else []
    return " ".join([check["status"], f"{check['id']}:", check["detail"], *fault, *check["warnings"]])


def sections(reports: Path) -> Iterator[str]:
    """A failed job leaves a file `red`, which holds its name, beside its report and its log."""
    for marker in sorted(reports.rglob("red")):
        folder = marker.parent
        try:
            lines = [describe(check) for check in checks_in(folder) if check["status"] == "failed"]
        except ValueError as error:  # A job that was killed must ring too.
            lines = [f"Its report cannot be read: {error}"]
        for log in folder.glob("build.log"):
            lines += ["", *log.read_text(encoding="utf-8", errors="replace").splitlines()[-_LAST_LINES:]]
        # Indented, so that nothing in a log is read as Markdown or as a mention.
        quoted = "".join(f"    {line[:600]}\n" for line in "\n".join(lines).splitlines())
        yield f"### {marker.read_text().strip()}\n\n{quoted[:_LONGEST_SECTION]}"


def issues_api(path: str, *options: str, fields: dict[str, str] | None = None) -> str:
    command = ["gh", "api", f"repos/{{owner}}/{{repo}}/issues{path}", *options, *(("--input", "-") if fields else ())]
    done = subprocess.run(command, input=json.dumps(fields), stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        sys.exit("The alarm could not reach the issues; gh says why above. A fork has them off until you turn them on.")
    return done.stdout


def open_issue() -> str | None:
    """Ours, and not a pull request or somebody's issue of the same title."""
    ours = f'.[] | select(.title == "{TITLE}" and .user.type == "Bot" and .pull_request == null) | .number'
    return next(iter(issues_api("?state=open&per_page=100", "--paginate", "--jq", ours).split()), None)


def alarm(result: str, reports: Path, run: str) -> None:
    number = open_issue()
    body = "\n\n".join([f"The last red run, with the whole reports among its artifacts: {run}", *sections(reports)])
    if result == "success":
        if number:
            issues_api(f"/{number}/comments", fields={"body": f"Green again: {run}"})
            issues_api(f"/{number}", "--method", "PATCH", fields={"state": "closed"})
    elif number:
        issues_api(f"/{number}", "--method", "PATCH", fields={"body": body})
    else:
        issues_api("", fields={"title": TITLE, "body": body})


def main(arguments: Sequence[str]) -> str | None:
    match arguments:
        case ["proven", folder]:
            return "\n".join(unproven_shims(Path(folder))) or None
        case ["alarm", result, folder, run]:
            alarm(result, Path(folder), run)
            return None
    return __doc__


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
