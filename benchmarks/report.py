"""Measure the size of a large suite's report, and the time to write it and to search it.

Run `python benchmarks/report.py`, which needs playwright and chromium. The history has 40 runs of
20,000 tests, 1,000 of which are flaky.
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import history
from playwright.sync_api import sync_playwright

RUNS, FLAKY_TESTS, PAGE_LOADS = 40, 1000, 5


def main():
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        history.write_records(folder, RUNS, scattered=False, failing=FLAKY_TESTS)
        history.measure(folder, "ingest", ".")
        seconds, _ = history.measure(folder, "report", "-o", "report.html")
        path = folder / "report.html"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times = []
        for _ in range(PAGE_LOADS):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(path.as_uri())
            page.get_by_label("Search").fill("test_case_19999")
            page.get_by_text("1 of 20,000 tests").wait_for()
            times.append(time.perf_counter() - started)
        print(f"written in {seconds:.1f} s; {path.stat().st_size / 1e6:.1f} MB")
        print(f"opened and searched in {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
