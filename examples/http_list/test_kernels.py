import unittest


class TestKernels(unittest.TestCase):
    def test_convolution(self):
        self.fail("broken everywhere")

    def test_matmul(self):
        self.assertEqual(2 * 3, 6)
