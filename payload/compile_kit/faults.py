"""The catalogue of faults (faults.toml): each one's cause, its remedy and how it shows in a log."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Sign:
    """One way in which a fault shows in a log. docs/faults.md describes the fields."""

    text: str
    near: str | None = None
    not_near: str | None = None
    given: str | None = None
    yields_to: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fault:
    id: str
    cause: str
    remedy: str
    signs: tuple[Sign, ...] = ()


@cache
def catalogue() -> dict[str, Fault]:
    rows = tomllib.loads(Path(__file__).with_name("faults.toml").read_text(encoding="utf-8"))
    del rows["format"]
    return {
        fault_id: Fault(
            fault_id,
            row["cause"],
            row["remedy"],
            tuple(Sign(**{**sign, "yields_to": tuple(sign.get("yields_to", ()))}) for sign in row.get("signs", ())),
        )
        for fault_id, row in rows.items()
    }


def describe(fault_id: str) -> Fault:
    """Raises KeyError for an id that the catalogue lacks, which is a mistake in the caller."""
    return catalogue()[fault_id]
