"""Checking the shape of an upstream function, and making a wrapper look like it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from compile_kit.hooks.shims.status import UnknownShape

Function = Callable[..., Any]
# On a patch that is not to be traced, the attribute that tells the user why.
EAGER_BECAUSE = "comfy_bundle_eager_because"


def require_function(owner: Any, name: str, *parameters: str, exact: bool = False) -> Function:
    """`owner.name`, if its parameters begin with `parameters` (with `exact`: if it has no others)."""
    function: Function | None = getattr(owner, name, None)
    if not callable(function):
        raise UnknownShape(f"{owner.__name__}.{name} is missing")
    found = tuple(inspect.signature(function).parameters)
    if (found if exact else found[: len(parameters)]) != parameters:
        raise UnknownShape(f"{owner.__name__}.{name} takes ({', '.join(found)}), not ({', '.join(parameters)})")
    return function


def standing_in_for(stock: Function) -> Callable[[Function], Function]:
    """functools.wraps without the attributes, among which torch.compiler.disable keeps its mark."""
    return functools.wraps(stock, updated=())
