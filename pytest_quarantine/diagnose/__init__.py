"""Experiments that find out why a test is flaky."""
