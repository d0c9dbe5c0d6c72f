"""Replacing the table's names in place, and choosing who runs each call."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from types import FunctionType
from typing import Any

import sklearn
from sklearn.base import BaseEstimator

from fastcluster_engine.accel import Settings
from fastcluster_engine.accel.inputs import Unsupported, require
from fastcluster_engine.accel.table import TABLE, Row

_FORWARDER = """
def enclose({cells}):
    def forward(*arguments, _accelerated, **options):
        return _accelerated(*arguments, **options)
        [{cells}]
    return forward
"""
"""A function's code can be replaced only by code that has as many free variables."""


def patch_all(settings: Settings, undo: ExitStack) -> None:
    """Accelerate each row of the table until `undo` closes."""
    for row in TABLE:
        original = getattr(row.owner, row.name)
        if isinstance(row.owner, type):
            _replace(row.owner, row.name, _accelerated(row, original, settings), undo)
        else:
            _redirect(original, _accelerated(row, _copy(original), settings), undo)


def _replace(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, value)


def _copy(function: Any) -> FunctionType:
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _redirect(function: Any, target: Callable[..., Any], undo: ExitStack) -> None:
    """Make a function call `target`, by replacing its code.

    Binding its name to another would miss those who hold it, such as scikit-learn's scorers, and
    they could no longer be pickled.
    """
    names: dict[str, Any] = {}
    cells = function.__code__.co_freevars
    exec(compile(_FORWARDER.format(cells=", ".join(cells)), "<accel>", "exec"), names)
    _replace(function, "__signature__", inspect.signature(function), undo)
    undo.callback(setattr, function, "__kwdefaults__", function.__kwdefaults__)
    undo.callback(setattr, function, "__code__", function.__code__)
    function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "_accelerated": target}
    function.__code__ = names["enclose"](*cells).__code__


def _accelerated(row: Row, original: Callable[..., Any], settings: Settings) -> Any:
    """What stands in for `original`.

    The engine refuses an input by a ValueError, before the model has changed. The original then
    gives its own result or error. Any other exception is a fault, and reaches the caller.
    """
    run = partial(row.run, settings.backend)
    signature, is_method = inspect.signature(run), isinstance(row.owner, type)
    title = f"{row.owner.__name__}.{row.name.lstrip('_')}" if is_method else row.name

    def attempt(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        try:
            named = signature.bind(*arguments, **options).arguments
        except TypeError as error:
            raise Unsupported(str(error)) from None
        if (seconds := row.work(**named) / row.rate) < settings.min_seconds:
            raise Unsupported(f"it should take about {seconds:.1g} s, which is under min_seconds")
        require(not sklearn.get_config()["array_api_dispatch"], "array_api_dispatch is on")
        if is_method:
            _require_original_hooks(named["model"], row.owner)
        return run(*arguments, **options)

    def say(outcome: str) -> None:
        if settings.verbose and sys.stderr:
            sys.stderr.write(f"accel: {title} {outcome}\n")

    @wraps(original)
    def accelerated(*arguments: Any, **options: Any) -> Any:
        try:
            result = attempt(arguments, options)
        except ValueError as error:
            say("runs the original: " + str(error).partition("\n")[0])
        else:
            say("ran on the engine")
            return result
        return original(*arguments, **options)

    return accelerated


def _require_original_hooks(model: Any, kind: type) -> None:
    """The engine calls none of the private methods, so it cannot stand in if one was changed."""
    for name, hook in inspect.getmembers(kind, inspect.isfunction):
        if name.startswith("_") and not hasattr(BaseEstimator, name):
            same = getattr(getattr(model, name), "__func__", None) is hook
            own = same and hook.__module__.startswith("sklearn.")
            require(own, f"{type(model).__name__} overrides {name}")
