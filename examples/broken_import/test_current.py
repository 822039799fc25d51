from packaging.version import Version


def test_versions_sort():
    assert Version("1.9") < Version("1.10")
