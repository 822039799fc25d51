"""Where rules come from. Nothing outside this package knows a list format."""
