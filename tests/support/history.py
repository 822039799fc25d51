"""Made-up run records, a clock for real runs, and a real PostgreSQL."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from pytest_quarantine.history import database
from pytest_quarantine.history.loading import StoredHistory
from pytest_quarantine.history.storing import HistoryWriter
from pytest_quarantine.policy.settings import DAY, Policy
from pytest_quarantine.records import reading

from support import program

TEST = "tests/test_a.py::test_it"
ERROR = "TimeoutError: no reply in 2 s"
SIGNATURE = "exactly: TimeoutError: no reply in <duration>"


def result(outcomes, error=ERROR, rule=None, mode=None, kind="ordinary", managed=False, **failure):
    """Outcomes are letters: Passed, Failed or Skipped; in lower case, alone in a new process."""
    attempts = []
    for letter in outcomes:
        outcome = {"p": "passed", "f": "failed", "s": "skipped"}[letter.lower()]
        attempts.append({"outcome": outcome, "duration": 1.5})
        if letter.islower():
            attempts[-1]["fresh"] = True
        if outcome == "failed":
            details = {"phase": "call", "kind": kind, "error": error, "traceback": f"E   {error}"}
            attempts[-1] |= {"error": error, "failures": [details | failure]}
    verdict = attempts[-1]["outcome"]
    if "f" in outcomes.lower():
        is_muted = rule == "mute" or mode == "probe"
        verdict = "muted" if is_muted else "flaky" if verdict == "passed" else "failed"
    line = {"verdict": verdict, "worker": "main", "attempts": attempts}
    if rule:
        line["rules"] = [{"test": TEST, "action": rule, "source": "list", "managed": managed}]
    if "f" in outcomes.lower():
        line["repro"] = "python -m pytest it"
    return line | ({"mode": mode} if mode else {})


class Runs:
    """Runs of trunk, an hour apart and each of a new commit, unless they are told otherwise."""

    def __init__(self, days_ago=100):
        self.now = int(time.time() - days_ago * DAY)
        self.texts = []
        self._saved = 0

    def add(self, results, times=1, hours=1, end=None, **facts):
        """`end` holds the keys of the last line, or is False for a record that is cut off."""
        results = (
            results if isinstance(results, dict) and "verdict" not in results else {TEST: results}
        )
        for _ in range(times):
            self.now += int(hours * 3600)
            number = len(self.texts)
            first = {
                "kind": "run",
                "format": "pytest-quarantine-record",
                "version": 1,
                "id": f"run{number}",
                "commit": f"c{number}",
                "branch": "main",
                "event": "push",
                "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.now)),
                "tags": ["linux", "py3.12", "ci"],
                "reruns": 2,
                **facts,
            }
            lines = [
                {"kind": "test", "test": test, **(result(did) if isinstance(did, str) else did)}
                for test, did in results.items()
            ]
            if end is not False:
                lines.append({"kind": "end", "exit": 0, **(end or {})})
            self.texts.append("".join(json.dumps(each) + "\n" for each in (first, *lines)))
        return self

    def save(self, folder):
        """Write the records that have not been written yet."""
        folder.mkdir(parents=True, exist_ok=True)
        for number, text in enumerate(self.texts[self._saved :], self._saved):
            (folder / f"run-{number:04}.jsonl").write_text(text, "utf-8")
        self._saved = len(self.texts)
        return folder

    def ingest(self, project):
        assert project.command("ingest", self.save(project.path / "records")).returncode == 0

    def history(self, **numbers):
        with database.connect(database.IN_MEMORY, creates=True) as connection:
            store = HistoryWriter(connection, self.now)
            for text in self.texts:
                store.add(reading.parse(text.encode(), "run", quickly=True))
            return StoredHistory(connection, Policy(**numbers), self.now).history


# Python imports this as it starts, if it is on the path.
CLOCK = """
import os, time
if days := os.environ.get("DAYS_FROM_NOW"):
    import time_machine
    time_machine.travel(time.time() + float(days) * 86400, tick=True).start()
"""


@contextlib.contextmanager
def postgres_server():
    """Yield a function that makes a new database, and returns its URL."""
    import pwd

    import psycopg

    initdb, postgres = program("initdb"), program("postgres")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # It refuses to run as root.
    account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
    how = {"user": account.pw_uid, "group": account.pw_gid} if account else {}
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, "password").write_text("s3cret-pw")
        if account:
            os.chown(home, account.pw_uid, -1)
        options = ["-U", "bot", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"]
        subprocess.run([initdb, "-D", "data", "--locale=C", *options], cwd=home, check=True, **how)
        listening = ["-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
        base, numbers = f"postgresql://bot:s3cret-pw@127.0.0.1:{port}", itertools.count()

        def new():
            name = f"history{next(numbers)}"
            with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{base}/{name}"

        with subprocess.Popen([postgres, "-D", "data", *listening], cwd=home, **how) as process:
            try:
                for _ in range(300):
                    with contextlib.suppress(psycopg.OperationalError):
                        new()
                        break
                    time.sleep(0.1)
                yield new
            finally:
                process.send_signal(2)
