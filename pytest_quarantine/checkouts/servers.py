"""Find a server on this machine that may be running the working tree's code.

A job may start the application before pytest, and let the tests talk to it. The base's tests would
then reach the change's code without reading any of its files. Only Linux tells us, in `/proc`,
which process listens on a port. Elsewhere no server is found.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from pytest_quarantine.checkouts.redirection import Redirection

_PROCESSES = Path("/proc")
_LISTENING = "0A"


def server_of_working_tree(addresses: Collection[str], redirection: Redirection) -> str | None:
    """Return one of these ports or Unix sockets on which a process of the working tree listens.

    Such a process runs in the working tree, or has a path into it on its command line.
    """
    sockets = {f"socket:[{inode}]": name for name, inode in _listeners() if name in addresses}
    for process in _PROCESSES.glob("[0-9]*") if sockets else ():
        # A process may end while we look, or belong to another user.
        with contextlib.suppress(OSError):
            command = os.fsdecode((process / "cmdline").read_bytes()).replace("\0", " ")
            is_inside = redirection.in_working_tree((process / "cwd").readlink()) is not None
            if is_inside or redirection.translate(command) != command:
                for link in (process / "fd").iterdir():
                    if address := sockets.get(os.path.realpath(link).rpartition("/")[2]):
                        return address
    return None


def _listeners() -> Iterator[tuple[str, str]]:
    """Yield the port or path, and the inode, of each socket that may accept connections."""
    for row in (*_table("tcp"), *_table("tcp6")):
        if row[3] == _LISTENING:
            yield str(int(row[1].rpartition(":")[2], 16)), row[9]
    for row in _table("unix"):
        yield " ".join(row[7:]), "".join(row[6:7])


def _table(name: str) -> list[list[str]]:
    try:
        lines = os.fsdecode((_PROCESSES / "net" / name).read_bytes()).splitlines()
    except OSError:
        return []
    return [line.split() for line in lines[1:]]
