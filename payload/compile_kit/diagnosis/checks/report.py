"""What a verification found: as text, as JSON, and as lines for another process."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from compile_kit.diagnosis.checks.result import Result
from compile_kit.faults import catalogue

REPORT_FORMAT = 1
_EVENT_MARK = "@@comfy-bundle-result "


@dataclass(frozen=True)
class Report:
    """`platform` is where the bundle ran, such as 'Windows' or 'Wine 8.0'; None if it was not verified."""

    results: tuple[Result, ...]
    platform: str | None

    @property
    def ok(self) -> bool:
        return not any(result.status == "failed" for result in self.results)

    @property
    def ran_on_gpu(self) -> bool:
        return any(result.id.startswith("gpu-") and result.status == "passed" for result in self.results)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": REPORT_FORMAT,
            "ok": self.ok,
            "verified": self.platform is not None,
            "platform": self.platform,
            "ran_on_gpu": self.ran_on_gpu,
            "summary": self.summary(),
            "checks": [asdict(result) for result in self.results],
        }

    def summary(self) -> str:
        if self.platform is None:
            return "Not verified: built with --no-verify."
        statuses = [result.status for result in self.results]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped"))
        place = "on Windows" if self.platform == "Windows" else f"under {self.platform}"
        if self.ran_on_gpu:
            kernels = "Kernels also ran on a GPU."
        elif any(result.id.startswith("kernels-") and result.status == "passed" for result in self.results):
            kernels = "Kernels were compiled, not run on a GPU."
        else:
            kernels = "No kernel was run on a GPU."
        outcome = "Verification failed" if not self.ok else "Verified" if "passed" in statuses else "No check ran"
        return f"{outcome} {place}: {counts}. {kernels}"

    def advice(self) -> str:
        """Each fault once, with its cause and remedy."""
        faults = dict.fromkeys(result.fault for result in self.results if result.status == "failed")
        known = [catalogue()[fault] for fault in faults if fault in catalogue()]
        return "".join(f"{fault.id}\n  Cause: {fault.cause}\n  Remedy: {fault.remedy}\n" for fault in known)


def describe(result: Result) -> str:
    fault = f" [{result.fault}]" if result.fault else ""
    lines = [f"{result.status:<8}{result.id:<17} {result.detail}{fault}"]
    return "\n".join(lines + [f"{'warning':<8}{result.id:<17} {warning}" for warning in result.warnings])


def requiring_gpu(results: Iterable[Result]) -> Iterator[Result]:
    """For --require-gpu. Sage alone may still be skipped, on a card where the other checks ran."""
    for result in results:
        if result.status == "skipped" and result.id.startswith("gpu") and result.id != "gpu-sage":
            yield replace(result, status="failed", detail=f"--require-gpu was given, but: {result.detail}")
        else:
            yield result


def encode_event(result: Result) -> str:
    """A line that another process can pick out from whatever else is printed."""
    return _EVENT_MARK + json.dumps(asdict(result))


def decode_event(line: str) -> Result | None:
    if _EVENT_MARK not in line:
        return None
    values, _ = json.JSONDecoder().raw_decode(line.partition(_EVENT_MARK)[2])
    # The bundle's kit may be newer than the builder that reads this.
    known = {field.name: values[field.name] for field in fields(Result) if field.name in values}
    known |= {key: tuple(values.get(key, ())) for key in ("warnings", "unloaded")}
    return Result(**known)
