"""A real browser, in which the tests open reports."""

import pytest

from support import program


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(project, browser):
    """Return a function that opens a report. A log message or a request fails the test."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    problems = []
    context.on("console", lambda message: problems.append(message.text))
    context.on("weberror", lambda error: problems.append(str(error.error)))

    def on_request(request):
        if ".html" not in request.url:
            problems.append(request.url)

    context.on("request", on_request)

    def open_report(*arguments, path=None, fragment=""):
        if path is None:
            path = project.path / "out/report.html"
            assert project.command("report", "-o", path, *arguments).returncode == 0
        page = context.new_page()
        page.set_default_timeout(20_000)
        page.goto(path.as_uri() + fragment)
        return page

    yield open_report
    context.close()
    assert problems == []
