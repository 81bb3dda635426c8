"""`tune`: checks its arguments, before PyTorch is imported."""

import math
import os
import reprlib
import sys
from typing import Any

from statsagg._tuning.result import Tuned
from statsagg_writers.arguments import as_float


def tune(loader: Any, *, step_secs: float = 0.0, budget_secs: float = 60.0) -> Tuned:
    """Try copies of a DataLoader, and give the cheapest settings within 3% of the fastest.

    `step_secs` is how long the training loop takes for a batch. With it, no workers are spent on
    batches that the loop could not use. Tuning ends within `budget_secs`, and often much sooner.
    Progress goes to stderr. The loader, its dataset and the random state stay as they are.
    """
    if not 0 <= (step := as_float(step_secs, "step_secs")) < math.inf:
        raise ValueError(f"step_secs must be finite and at least 0, got {step_secs!r}")
    if not step < (budget := as_float(budget_secs, "budget_secs")) < math.inf:
        raise ValueError(
            f"budget_secs must be finite and above step_secs ({step_secs!r}), got {budget_secs!r}"
        )
    if not isinstance(loader, getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())):
        raise TypeError(f"loader must be a PyTorch DataLoader, got {reprlib.repr(loader)}")
    if not hasattr(os, "fork"):
        raise OSError("tune runs each trial in a forked process, and this system cannot fork")

    from statsagg._tuning.tuner import Tuner

    return Tuner(loader, step, budget).run()
