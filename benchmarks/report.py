"""The page of a large suite: `python benchmarks/report.py`. It needs playwright and chromium."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import history
from playwright.sync_api import sync_playwright

RUNS, FLAKY, TRIES = 40, 1000, 5


def main():
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        history.write_records(folder, RUNS, scattered=False, failing=FLAKY)
        history.measure(folder, "ingest", ".")
        seconds, _ = history.measure(folder, "report", "-o", "report.html")
        path = folder / "report.html"
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times = []
        for _ in range(TRIES):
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
