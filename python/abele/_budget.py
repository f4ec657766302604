"""Memory budgets, as all three packages take them."""

import operator
import sys

from . import _core
from ._errors import InvalidError


def budget_bytes(budget: int | str | None) -> int:
    """The core's number for bytes, for a size such as "6GiB", or for None."""
    if budget is None:
        return 0
    if isinstance(budget, str):
        return _core.parse_bytes(budget)
    if isinstance(budget, bool) or not 0 < operator.index(budget) <= sys.maxsize:
        raise InvalidError(f"a memory budget is a positive number of bytes, not {budget!r}")
    return operator.index(budget)
