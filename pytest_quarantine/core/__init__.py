"""Decisions: rules, matching, verdicts and shell commands. No pytest, I/O or clock."""
