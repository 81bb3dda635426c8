"""Warnings that end no run."""

import sys
import warnings


def warn(message: str, stacklevel: int = 1) -> None:
    """Jobs make RuntimeWarning an error to catch numpy's NaNs. Ours is then only shown."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel + 1)
    except RuntimeWarning as warning:
        caller = sys._getframe(1)
        warnings.showwarning(warning, RuntimeWarning, caller.f_code.co_filename, caller.f_lineno)
