"""Issue trackers, behind one small interface."""
