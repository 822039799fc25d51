from packaging.version import LegacyVersion


def test_odd_versions_sort():
    assert LegacyVersion("a") < LegacyVersion("b")
