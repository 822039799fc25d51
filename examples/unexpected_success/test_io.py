class TestRead:
    def test_utf16(self):
        assert b"\xff\xfea\x00".decode("utf-16") == "a"
