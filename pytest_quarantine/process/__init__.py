"""Starting a child pytest, reading its journal, and telling what it died of."""
