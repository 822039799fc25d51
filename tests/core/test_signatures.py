"""A signature keeps a failure's values without its noise, and exact patterns match nothing else."""

import random

import pytest

from pytest_quarantine.core import signatures
from pytest_quarantine.core.attempts import ErrorText, Failure
from pytest_quarantine.core.noise import without_noise

PLACES = [("/home/ci/shop", "<root>"), (r"C:\Work\shop", "<root>"), ("/home/ci", "<home>")]
AT_TOTAL = " <at> assert total(items) == 6"


# Stored rules contain these placeholders, so a change to this table breaks users' lists.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<Cart object at 0x7f3a2c1d9e50>", "<Cart object at <address>>"),
        ("<Mock name='a' id='140311234567'>", "<Mock name='a' id='<address>'>"),
        ("job 123e4567-e89b-12d3-a456-426614174000 lost", "job <uuid> lost"),
        ("job 9f1c2b7a3d4e4f5a8b6c7d8e9f0a1b2c", "job <uuid>"),
        ("at 2027-01-04T17:40:00.123+00:00", "at <time>+00:00"),
        ("Expires=Mon, 04 Jan 2027 17:40:00 GMT", "Expires=<time> GMT"),
        ("datetime.datetime(2027, 1, 4, 17, 40, 0, 12)", "datetime.datetime(<time>)"),
        ("at 1799084400.25", "at <time>"),
        (
            "no reply in 2 s, or in 0.31s, or 40 ms",
            "no reply in <duration>, or in <duration>, or <duration>",
        ),
        ("http://localhost:51234/a", "http://localhost:<port>/a"),
        ("('127.0.0.1', 51234)", "('<ip>', <port>)"),
        ("host='db', port=5432", "host='db', port=<port>"),
        ("pid 4242 in Thread-17", "pid <pid> in Thread-<id>"),
        ("'/tmp/pytest-of-ci/pytest-7/popen-gw1/test_a0/x.txt'", "'<tmp>/x.txt'"),
        (r"C:\Users\me\AppData\Local\Temp\pytest-of-me\pytest-7\test_a0\x", r"<tmp>\x"),
        ("/var/folders/ab/c_d+e/T/tmpq1w2e3r4/x", "<tmp>/<tmp-name>/x"),
        ("/home/ci/shop/.venv/lib/python3.12/site-packages/a/b.py", "<site-packages>/a/b.py"),
        ("/home/ci/shop/a.py and /home/ci/.cache", "<root>/a.py and <home>/.cache"),
        (r"'C:\\Work\\shop\\a.py' or C:/Work/shop/a.py", r"'<root>\\a.py' or <root>/a.py"),
        ("'A' not in environ({'HOME': '/h', 'B': '1'}) now", "'A' not in <environment> now"),
        ("<python>/lib/python3.12/os.py", "<python>/lib/os.py"),
        ("<Thread(a, started daemon 1403)>", "<Thread(a, started daemon <id>)>"),
        ("{'b', 'c', 'a'}", "{'a', 'b', 'c'}"),
        ("postgres://me:hunter2@db/x", "postgres://<user>@db/x"),
        ("s=eyJhIjoxfQ.aZmOpQ.lOwIrb54goh1zekjq5_m-e3_lte;", "s=<token>;"),
    ],
)
def test_noise_becomes_a_placeholder(text, expected):
    assert without_noise([text], PLACES) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "status 503, expected 200",
        "bad opcode at 0x08001010",
        "due on 2027-01-04",
        "version 1.2.3 of /api/v2/users",
        "checksum 0xdeadbeef and d41d8cd98f00b204e9800998ecf8427e",
        "/home/ci2/shopping",
        "3 sheep and 12 sections",
    ],
)
def test_a_value_is_kept(text):
    assert without_noise([text], PLACES) == [text]


def test_a_time_is_a_value_if_the_two_sides_differ_in_it():
    assert without_noise(["'10:00:00'", "'11:00:00'"]) == ["'10:00:00'", "'11:00:00'"]
    assert without_noise(["'down at 10:00:00'", "'up'"]) == ["'down at <time>'", "'up'"]
    assert without_noise(["[1, '0 s']", "[2, '30 s']"]) == ["[1, '0 s']", "[2, '30 s']"]
    assert without_noise(["[1, '30 s']", "[2, '30 s']"]) == [
        "[1, '<duration>']",
        "[2, '<duration>']",
    ]
    assert signatures.in_subtest("ip='8.8.8.8'") == " <in> ip=8.8.8.8"
    assert "'1 s' != '2 s'" in signatures.of_message("AssertionError", "'1 s' != '2 s'")


def test_a_password_is_left_out_but_still_tells_two_failures_apart():
    one, other = (signatures.describe(f"{{'db_password': '{word}'}}") for word in ("abc", "xyz"))
    assert "abc" not in one
    assert one != other


@pytest.mark.parametrize(
    ("wanted", "signature", "expected"),
    [
        ("E: assert 0 == 6", "E: assert 0 == 6", True),
        ("E: assert 0 == 6", "E: assert 10 == 6", False),
        ("E: assert 0 == 6", "E: assert 0 == 60", False),
        ("Exception", "PaymentException", False),
        ("Exception", "Exception: declined", False),
        ("E <at> assert a * b == 7", "E <at> assert a + b == 7", False),
        ("E: <number> == 6", "E: -1.5e-3 == 6", True),
        ("E: <number> == 6", "E: None == 6", False),
        ("E: <number>0", "E: 10", False),
        ("E: <*> == 6", "E: None == 6", True),
        ("E: <*> == 6", "E: 1 == 60", False),
        ("E: no job <uuid>", "E: no job None", False),
        ("['<word>'] or [<string>]", "['a1'] or ['b, c']", True),
        ("['<word>']", "['a', 'b']", False),
        ("[<string>]", "['a', 'b']", False),
        ("<word>" * 50 + "b", "a" * 500, False),
        ("a<*>a", "a", False),
        ("<*>a" * 50 + "b", "a" * 500, False),
        ("<number>." * 50 + "b", "1." * 500, False),
    ],
)
def test_an_exact_pattern_matches_the_whole_signature(wanted, signature, expected):
    assert signatures.matches(wanted, signature) is expected


def test_every_exception_of_a_failure_must_be_listed():
    failure = Failure("call", "A: a", signatures=("A: a", "B: b"))
    assert failure.matches("exactly: B: b <or> A: a <or> C: c")
    assert not failure.matches("exactly: A: a")


def test_another_subtest_is_another_failure():
    first, second = (Failure("call", "A: a", subtest=label) for label in ("n='1'", "n=2"))
    assert first.matches("exactly: A: a <in> n=1")
    assert not second.matches("exactly: A: a <in> n=1")


def test_release_3_0_matches_nothing_with_an_exact_pattern():
    assert not ErrorText("KeyError: 1").matches("exactly: KeyError: <*>")


@pytest.mark.parametrize(
    ("error", "statement", "expected"),
    [
        (
            "AssertionError: assert 0 == 6\n +  where 0 = total()",
            "assert total(items) == 6",
            f"AssertionError: assert 0 == 6{AT_TOTAL}",
        ),
        (
            "AssertionError: assert [1, 2, ...] == 6",
            "",
            "AssertionError: assert [1, 2, <*> == 6 <at> <*>",
        ),
        (
            "AssertionError: assert (2 * 3) == 7",
            "assert a * b == \\",
            "AssertionError: assert <*> == 7 <at> <*>",
        ),
        ("AssertionError: assert False", "assert ok()", "AssertionError: <*> <at> assert ok()"),
        ("DocTestFailure: 2 + 3 gave 5", "", "DocTestFailure: gave 5 <at> 2 + 3"),
        ("OSError: in /srv\nlater", "", r"OSError: in /srv\nlater"),
        ("OSError: no '/srv/a/b'", "", "OSError: no '<*>'"),
    ],
)
def test_what_the_text_of_an_old_record_lacks_becomes_a_wildcard(error, statement, expected):
    assert signatures.from_text(error, statement) == expected


def test_any_message_gives_one_safe_line_that_covers_no_other_message():
    rng = random.Random(15)
    pieces = [
        *"ab1 \n\t`*'\\\x1b\u2028\udc80",
        "<*>",
        "<number>",
        " <or> ",
        " <at> ",
        "<!--",
        "x " * 40,
    ]
    messages = {f"m{''.join(rng.choices(pieces, k=rng.randint(0, 8)))}z" for _ in range(200)}
    signed = {signatures.of_message("E", message) for message in messages}
    assert len(signed) == len(messages)
    for signature in signed:
        assert signature.isprintable()
        assert not any(text in signature for text in ("`", "<!--"))
        (wanted,) = signatures.alternatives(signatures.EXACT + signature)
        assert [other for other in signed if signatures.matches(wanted, other)] == [signature]
