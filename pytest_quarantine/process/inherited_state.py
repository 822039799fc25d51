"""Note what a child process inherits besides its variables, and put that back in the child.

Code under test may change its process's umask, limits or signals. A child that is to show what
other code does must not start with those changes. Windows has no such state that Python can set.
"""

from __future__ import annotations

import os
import signal
import sys
from typing import Any

if sys.platform != "win32":
    import resource


def read() -> dict[str, Any]:
    """Return the state of this process as plain data."""
    if sys.platform == "win32":
        return {}
    umask = os.umask(0o077)
    os.umask(umask)
    limits = [value for name, value in vars(resource).items() if name.startswith("RLIMIT_")]
    return {
        "umask": umask,
        "limits": [[limit, *resource.getrlimit(limit)] for limit in limits],
        "ignored": [each for each in signal.Signals if signal.getsignal(each) == signal.SIG_IGN],
        "blocked": list(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        "priority": os.getpriority(os.PRIO_PROCESS, 0),
        "cpus": list(os.sched_getaffinity(0)) if sys.platform == "linux" else [],
    }


def restore(state: dict[str, Any]) -> None:
    """Give this process a state that `read` has returned.

    Raises OSError or ValueError if that is not allowed, as for a hard limit that was lowered.
    """
    if sys.platform == "win32":
        return
    now = read()
    os.umask(state["umask"])
    for limit, soft, hard in state["limits"]:
        if [limit, soft, hard] not in now["limits"]:
            resource.setrlimit(limit, (soft, hard))
    for number in set(now["ignored"]) - set(state["ignored"]):
        is_ctrl_c = number == signal.SIGINT
        signal.signal(number, signal.default_int_handler if is_ctrl_c else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, state["blocked"])
    if now["priority"] != state["priority"]:
        os.setpriority(os.PRIO_PROCESS, 0, state["priority"])
    if sys.platform == "linux" and now["cpus"] != state["cpus"]:
        os.sched_setaffinity(0, state["cpus"])
