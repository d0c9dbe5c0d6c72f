"""Warnings that point at the user's line, however deep they are raised."""

import inspect
import warnings

_PASSED_OVER = "fastcluster_engine", "sklearn"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _PASSED_OVER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
