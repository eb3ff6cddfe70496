"""A `multiprocessing` context that neither forks the caller nor imports its `__main__`.

The caller may be running threads, and may be a script with no `if __name__ == "__main__"` guard.
`multiprocessing` has no option for this, so its launchers are subclassed here.
"""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker, spawn, util
from multiprocessing.context import BaseContext, SpawnContext, SpawnProcess
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import Any

from ..imaging.pillow_limit import override_globals

_flags_lock = threading.Lock()


@contextmanager
def _use_safe_path() -> Iterator[None]:
    """Add `-P` to each interpreter that `multiprocessing` starts, which has no option for this.

    It runs `python -c`, which would import a `signal.py` from the working directory.
    """
    with _flags_lock:
        get_flags = vars(util)["_args_from_interpreter_flags"]
        vars(util)["_args_from_interpreter_flags"] = lambda: [*get_flags(), "-P"]
        try:
            yield
        finally:
            vars(util)["_args_from_interpreter_flags"] = get_flags


def _get_preparation_data(name: str) -> dict[str, Any]:
    data = spawn.get_preparation_data(name)
    return {key: value for key, value in data.items() if not key.startswith("init_main_from_")}


_spawn_proxy = SimpleNamespace(vars(spawn), get_preparation_data=_get_preparation_data)

if sys.platform == "linux":
    from multiprocessing import forkserver
    from multiprocessing.popen_forkserver import Popen

    # A single-threaded process that imports the workers' code once, and forks for each worker.
    # It starts on first use and exits with this process. The shared server of `multiprocessing`
    # is not used, because its preload list belongs to the host program.
    fork_server = forkserver.ForkServer()
    fork_server.set_forkserver_preload([f"{__package__}.preload"])

    _launch_from_fork_server = override_globals(
        vars(Popen)["_launch"],
        spawn=_spawn_proxy,
        forkserver=SimpleNamespace(
            vars(forkserver), connect_to_new_process=fork_server.connect_to_new_process
        ),
    )

    class _Popen(Popen):
        def _launch(self, process: BaseProcess) -> None:
            # A new server inherits this mask, so Ctrl+C cannot interrupt its imports. Nor can it
            # leave a new worker without the data that it waits for.
            signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                _launch_from_fork_server(self, process)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)

elif sys.platform == "win32":
    from multiprocessing.popen_spawn_win32 import Popen

    class _Popen(Popen):
        __init__ = override_globals(Popen.__init__, spawn=_spawn_proxy)

else:
    from multiprocessing.popen_spawn_posix import Popen

    class _Popen(Popen):
        _launch = override_globals(vars(Popen)["_launch"], spawn=_spawn_proxy)


class _Process(SpawnProcess):
    @staticmethod
    def _Popen(process: BaseProcess) -> Any:
        with _use_safe_path():
            return _Popen(process)


class _Context(SpawnContext):
    Process = _Process


def get_context() -> BaseContext:
    """Return a context whose processes need no `if __name__ == "__main__"` guard in the caller."""
    if sys.platform != "win32":
        # Otherwise the context's first lock would start the tracker.
        with _use_safe_path():
            resource_tracker.ensure_running()
    return _Context()
