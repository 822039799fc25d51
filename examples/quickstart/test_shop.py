import itertools
import threading

requests_to_sandbox = itertools.count(1)


def test_total():
    assert sum([3, 4]) == 7


def test_export_whole_catalogue():
    threading.Event().wait()


def test_resume_upload():
    raise ConnectionResetError("the storage server closed the connection")


def test_checkout():
    if next(requests_to_sandbox) == 1:
        raise TimeoutError("no reply in 2 s")


def test_rounds_half_up():
    assert round(2.5) == 3
