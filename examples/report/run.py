"""Build an example report from a month of pytest runs: `python run.py [FILE]`.

The script runs the tests in `shop/` 45 times, and loads the records into a history. The
runs are real, but their dates and commits are made up, so that they seem to span thirty days.
"""

import datetime
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DAYS = 30
RULES = """
[[rule]]
test = "test_checkout.py::test_invoice_total"
action = "mute"
error = "assert sum(lines)"
issue = "https://forge.example/shop/issues/412"

[[rule]]
test = "test_checkout.py::test_refund"
action = "rerun"
reason = "the bank's test server drops connections"

[[rule]]
tests = ["test_search.py::test_suggestions", "test_search.py::test_spelling"]
action = "rerun"
expires = 2026-01-31
"""


def install_ranking(shop, version, code):
    """Put a version of the package `ranking` into the shop. Its upgrade will break a test."""
    (shop / "ranking-0.dist-info").mkdir(exist_ok=True)
    (shop / "ranking-0.dist-info/METADATA").write_text(f"Name: ranking\nVersion: {version}\n")
    (shop / "ranking.py").write_text(code)


def run_tests(shop, day, *options):
    """Run pytest as a CI job of the main branch, and save its record with the date of `day`."""
    ci = {"GITLAB_CI": "1", "CI_COMMIT_REF_NAME": "main"}
    ci |= {"CI_COMMIT_SHA": f"{hash((day, 1)) % 16**12:012x}", "SHOP_DAY": str(day)}
    # We load no other plugins, because they would only slow the runs down.
    environ = {**os.environ, **ci, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "GITHUB_ACTIONS": ""}
    # pytest's cache is off, because it would give the real dates of the runs away.
    arguments = ["-p", "quarantine", "-p", "no:cacheprovider", "--quarantine-record=new", *options]
    subprocess.run(
        [sys.executable, "-m", "pytest", *arguments], cwd=shop, env=environ, capture_output=True
    )
    (record,) = (shop / "new").iterdir()
    first, rest = record.read_text().split("\n", 1)
    started = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(DAYS - day)
    run_line = {**json.loads(first), "started": started.isoformat()}
    (shop / "records" / record.name).write_text(f"{json.dumps(run_line)}\n{rest}")
    record.unlink()


def main(output):
    with tempfile.TemporaryDirectory() as folder:
        shop = Path(shutil.copytree(Path(__file__).with_name("shop"), Path(folder, "shop")))
        (shop / "records").mkdir()
        (shop / "pytest.ini").write_text("[pytest]\nquarantine_reruns = 2\n")
        (shop / "quarantine.toml").write_text(
            "version = 1\n[policy]\nrelease_ordinary = 10\n" + RULES
        )
        install_ranking(shop, "1.8.2", "best = min\n")

        def run_command(*arguments):
            subprocess.run(
                [sys.executable, "-m", "pytest_quarantine", *arguments], cwd=shop, check=True
            )

        for day in range(DAYS):
            if day % 10 == 0:
                print(f"running the tests of days {day + 1} to {day + 10}", flush=True)
            if day == 27:
                install_ranking(shop, "2.0.0", "def best(items, key): ...\n")
            run_tests(shop, day)
            # The last days have two runs each, so that a broken test soon has enough failures.
            if day > 24:
                run_tests(shop, day + 0.3)
            # A second platform runs now and then, and once its job finds no database.
            if day in (10, 16, 22, 25):
                run_tests(shop, day + 0.5, "--quarantine-platform=docker")
            if day % 5 == 2:
                run_tests(shop, day + 0.6, "--quarantine-probe=60", "-k", "refund")
            # The bot runs once, so the flakes that start after this day have no rule.
            if day == 24:
                run_command("ingest", "records")
                run_command("sync", "--apply")
        run_command("ingest", "records")
        run_command("report", "-o", output)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "report.html").absolute())
