import probe
from sample import answer


def test_it():
    assert probe.attempt() == 2
    assert answer() == 42
