"""Runs a script as `python script args` would, with every DataLoader watched."""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from statsagg._core.aggregator import StatsAggregator
from statsagg._probes import machine
from statsagg._watch.logdirs import aggregator_for
from statsagg_writers import warn


def run_script(script: str, args: list[str], logdir: Path) -> int:
    """The script's exit status, once its statistics are written. It takes over the process.

    Raises OSError if the script cannot be read.
    """
    path = os.path.abspath(script)
    source = Path(path).read_bytes()
    aggregator = None if machine.watching_is_off() else aggregator_for(logdir)
    if aggregator is not None:
        _Watching(aggregator)
    sys.argv = [script, *args]
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    pid, status = os.getpid(), _run_as_main(path, source)
    if os.getpid() != pid:  # A child that the script forked, which has no report to print.
        sys.exit(status)
    try:
        if aggregator is not None:
            aggregator.flush()
    except OSError as error:
        warn(f"statsagg: could not write statistics: {error}")
    return status


class _Watching:
    """Watches the loaders of this process, and of each process that it spawns."""

    def __init__(self, aggregator: StatsAggregator) -> None:
        self._aggregator = aggregator
        # The script imports PyTorch itself, perhaps after setting variables that PyTorch reads.
        if "torch" in sys.modules:
            self._patch_loaders()
        else:
            sys.meta_path.insert(0, _AfterImport("torch", self._patch_loaders))
        # multiprocessing pickles these settings for each child, and has no public way to add one.
        process: Any = multiprocessing.current_process()
        process._config["statsagg"] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Watching, (self._aggregator,)

    def _patch_loaders(self) -> None:
        from statsagg._watch.adapters.torch_loader.everywhere import watch_every_loader

        watch_every_loader(self._aggregator)


def _run_as_main(path: str, source: bytes) -> int:
    """Unlike `runpy`, this leaves `__main__` in place for threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    if "__mp_main__" in sys.modules:  # The name under which spawned workers send its classes back.
        sys.modules["__mp_main__"] = main
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        from_the_script = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(from_the_script), from_the_script)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


class _AfterImport:
    """An import finder that calls back once a module has been imported."""

    def __init__(self, name: str, callback: Callable[[], None]) -> None:
        self._name, self._callback, self._searching = name, callback, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_call_back(module: ModuleType) -> None:
                execute(module)
                self._callback()

            loader.exec_module = execute_and_call_back
        return spec
