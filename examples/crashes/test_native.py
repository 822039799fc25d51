"""These tests call `os._exit` to imitate native code that crashes the process."""

import os


def test_decode_damaged_image():
    print("reading the header")
    os._exit(134)


def test_warm_up(request):
    if request.node.execution_count == 1:
        os._exit(1)


def test_resize():
    assert 640 // 2 == 320
