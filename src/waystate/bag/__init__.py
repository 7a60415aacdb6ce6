"""`StateBag`: a dict with a past, for a hand-written loop."""
