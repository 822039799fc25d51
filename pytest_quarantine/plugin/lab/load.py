"""Keep every core busy."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

_FOR_EACH_CORE = 4
# It ends when its input is closed, however its parent has died.
_SPIN = """
import os, _thread
_thread.start_new_thread(lambda: (os.read(0, 1), os._exit(0)), ())
os.write(1, b".")
while True: pass
"""


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    command = [sys.executable, "-I", "-S", "-c", _SPIN]
    with contextlib.ExitStack() as stack:
        spinners = []
        for _ in range(_FOR_EACH_CORE * (cores or 1)):
            spinner = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            spinners.append(stack.enter_context(spinner))
        for spinner in spinners:
            stack.callback(spinner.kill)
            assert spinner.stdout is not None
            spinner.stdout.read(1)
        yield
