"""A row of the table."""

from typing import NamedTuple


class Finding(NamedTuple):
    name: str
    measured: str
    target: str = ""
    # None where there is no target.
    met: bool | None = None


def within(name, difference, limit):
    return Finding(name, f"{difference:.1e}", f"≤ {limit:g}", bool(difference <= limit))
