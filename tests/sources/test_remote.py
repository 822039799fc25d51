"""A download is cached, and the cached copy is used when the server fails or sends no list."""

import base64
import gzip
import hashlib
import json
import os
import time

import pytest
import requests

from pytest_quarantine.core.errors import MAX_BYTES
from pytest_quarantine.formats.base import ParsedList
from pytest_quarantine.sources import remote
from pytest_quarantine.sources.cache import CacheFile
from pytest_quarantine.sources.remote import DocumentFeed
from pytest_quarantine.system import http

from support.server import Server

HEAD = b"HTTP/1.1 200 OK\r\n"
FAULTS = {
    "hangs": (lambda r: r.hang(), "in time"),
    "drips headers": (lambda r: r.drip(HEAD + b"X-Slow: "), "in time"),
    "drips its body": (lambda r: r.drip(HEAD + b"Content-Length: 999\r\n\r\n"), "in time"),
    "resets": (lambda r: r.reset(), "connection failed"),
    "loops": (lambda r: r.answer(status=302, Location=r.path), "redirects in a loop"),
    "500": (lambda r: r.answer(b"test_b\n", 500), "answered 500"),
    "404": (lambda r: r.answer(b"test_b\n", 404), "answered 404"),
    "403": (lambda r: r.answer(b"Forbidden", 403), "answered 403"),
    "rate limit": (
        lambda r: r.answer(gzip.compress(b"Rate limit exceeded"), 403, Content_Encoding="gzip"),
        "rate limit is used up",
    ),
    "206": (lambda r: r.answer(b"test_b\n", 206), "answered 206"),
    "html": (lambda r: r.answer(b"\n<!doctype html>\ntest_b\n"), "HTML"),
    "error text": (lambda r: r.answer(b"Service is unavailable\n"), "no line names a test"),
    "error word": (lambda r: r.answer(b"Unauthorized\n"), "no line names a test"),
    "error json": (lambda r: r.answer(b'{"message": "slow down"}'), "not a list"),
    "cut short": (lambda r: r.answer(b"tests/\n", length=99), "cut short"),
    "cut, no length": (lambda r: r.wfile.write(HEAD + b"\r\ntest_b\ntests/"), "cut short"),
    "cut chunks": (
        lambda r: r.wfile.write(HEAD + b"Transfer-Encoding: chunked\r\n\r\n7\r\ntests/\n\r\n"),
        "cut short",
    ),
    "gzip bomb": (lambda r: r.answer(gzip.compress(b"\n" * (MAX_BYTES + 1), 1)), "64 MB"),
    "too long": (lambda r: r.answer(length=MAX_BYTES + 1), "64 MB"),
}


@pytest.fixture
def fetch(server, tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "TIME_LIMIT", 2.0)

    def fetch(ttl=0, url=server.url, token="", cache=tmp_path):
        fetched = remote.fetch(DocumentFeed(url, token), ParsedList("list"), cache, ttl)
        fetched.tests = [rule.test for rule in fetched.parsed.rules]
        return fetched

    return fetch


def age_cache(folder, url, seconds):
    cache_file = CacheFile(folder, url)
    cache_file.write(cache_file.read()._replace(checked_at=time.time() - seconds))


def test_the_cache_is_trusted_within_its_ttl_and_revalidated_after(server, fetch):
    server.serve("test_a\n")
    assert fetch(ttl=300).tests == fetch(ttl=300).tests == ["test_a"]
    assert len(server.requests) == 1
    assert fetch().tests == ["test_a"]
    assert server.requests[-1].status == 304
    server.serve("test_b\n")
    assert fetch().tests == ["test_b"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_answer_falls_back_on_the_cache_and_leaves_it_whole(server, fetch, fault):
    server.serve("test_a\n")
    fetch()
    server.behaviour, message = FAULTS[fault]
    fetched = fetch()
    assert message in fetched.failure
    assert fetched.tests == fetch(ttl=300).tests == ["test_a"]


@pytest.mark.parametrize(("days", "expected"), [(2.9, ["test_a"]), (3.1, []), (-1, [])])
def test_only_a_copy_under_three_days_old_is_the_fallback(server, fetch, tmp_path, days, expected):
    server.serve("test_a\n")
    fetch()
    age_cache(tmp_path, server.url, days * 86400)
    server.behaviour = FAULTS["404"][0]
    assert fetch(ttl=300).tests == expected


def test_a_copy_that_release_3_0_0_cached_is_the_fallback(server, fetch, tmp_path):
    body = b"test_a\n"
    header = {"version": 1, "etag": "", "checked": time.time() - 3600, "rules": 1}
    header["sha256"] = hashlib.sha256(body).hexdigest()
    name = hashlib.sha256(server.url.encode()).hexdigest()[:32]
    (tmp_path / name).write_bytes(json.dumps(header).encode() + b"\n" + body)
    # That release also kept parsed lists, in files with names like this one.
    (tmp_path / f"read-{name}").write_bytes(b"test_b\n")
    server.behaviour = FAULTS["404"][0]
    fetched = fetch(ttl=300)
    assert (fetched.tests, fetched.warnings) == (["test_a"], [])
    assert fetched.failure == "the server answered 404"


def test_a_temporary_failure_is_retried(server, fetch):
    server.behaviour = lambda r: r.answer(b"test_a\n", 503 if len(server.requests) == 1 else 200)
    fetched = fetch()
    assert (fetched.tests, fetched.failure) == (["test_a"], "")


def test_a_list_that_turns_empty_applies_with_a_warning(server, fetch):
    server.serve("test_a\n")
    fetch()
    server.serve("{}")
    fetched = fetch()
    assert fetched.tests == []
    assert "now empty; it had 1 rule" in fetched.warnings[0]


def test_a_list_that_is_compressed_twice_is_read(server, fetch):
    body = gzip.compress(gzip.compress(b"test_a\n"))
    server.behaviour = lambda request: request.answer(body, Content_Encoding="gzip")
    assert fetch().tests == ["test_a"]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-3], lambda b: b"", lambda b: b"[]\n", lambda b: os.urandom(99)]
)
def test_a_damaged_cache_is_fetched_again(server, fetch, tmp_path, damage):
    server.serve("tests/test_a.py\n")
    fetch()
    path = CacheFile(tmp_path, server.url).path
    path.write_bytes(damage(path.read_bytes()))
    fetched = fetch(ttl=300)
    assert fetched.tests == ["tests/test_a.py"]
    assert fetched.warnings == ["its cached copy is damaged, and is not used"]


def test_a_cache_that_cannot_be_written_costs_only_a_warning(server, fetch, tmp_path):
    server.serve("test_a\n")
    (tmp_path / "file").touch()
    fetched = fetch(cache=tmp_path / "file" / "cache")
    assert fetched.tests == ["test_a"]
    assert "could not be cached" in fetched.warnings[0]


def test_a_stuck_lock_does_not_prevent_the_download(server, fetch, tmp_path):
    server.serve("test_a\n")
    with CacheFile(tmp_path, server.url).locked(1):
        assert fetch().tests == ["test_a"]


def test_the_token_does_not_follow_a_redirect_to_another_server(server, fetch):
    with Server() as other:
        other.serve("test_a\n")
        server.behaviour = lambda request: request.answer(status=302, Location=other.url)
        assert fetch(token="s3cret").tests == ["test_a"]
    assert server.requests[0].headers["Authorization"] == "Bearer s3cret"
    assert "Authorization" not in other.requests[0].headers


def test_the_token_is_not_sent_in_the_clear():
    assert http.may_carry_token("https://lists.example/x")
    assert http.may_carry_token("http://localhost:1/x")
    assert not http.may_carry_token("http://lists.example/x")


@pytest.fixture
def netrc(tmp_path, monkeypatch):
    """Give every host a login in netrc, and return the header that would carry that login."""
    (tmp_path / "netrc").write_text("default login me password stale\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return "Basic " + base64.b64encode(b"me:stale").decode()


@pytest.mark.parametrize(
    ("login", "token", "expected"),
    [("", "s3cret", "Bearer s3cret"), ("", "", None), ("a:b@", "s3cret", "Basic YTpi")],
)
def test_netrc_neither_replaces_credentials_nor_is_sent_in_the_clear(
    server, fetch, netrc, login, token, expected
):
    server.behaviour = lambda request: (
        request.answer(status=301, Location="/moved")
        if request.path == "/list"
        else request.answer(b"test_a\n")
    )
    assert fetch(url=server.url.replace("//", f"//{login}"), token=token).tests == ["test_a"]
    assert [request.headers["Authorization"] for request in server.requests] == [expected] * 2


def test_netrc_is_used_over_https_if_there_is_no_token(netrc):
    request = requests.Request("GET", "https://lists.example/x")
    prepared = [http._Session(token).prepare_request(request) for token in ("", "s3cret")]
    assert [each.headers["Authorization"] for each in prepared] == [netrc, "Bearer s3cret"]


def test_a_token_for_this_machine_does_not_go_through_the_proxy(server, fetch, monkeypatch):
    server.behaviour = lambda request: (
        request.answer(status=301, Location="/moved")
        if request.path == "/list"
        else request.answer(b"test_a\n")
    )
    with Server() as proxy:
        proxy.serve("test_from_proxy\n")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/list"))
        assert (fetch(token="s3cret").tests, proxy.requests) == (["test_a"], [])
        assert fetch().tests == ["test_from_proxy"]


def test_one_bad_remote_entry_does_not_bring_back_the_cached_list(server, fetch):
    server.serve("test_a\n")
    fetch()
    server.serve(json.dumps({"version": 1, "rules": [{"test": "test_a", "platfroms": ["mac"]}]}))
    fetched = fetch()
    assert (fetched.tests, len(fetched.parsed.problems)) == ([], 1)
