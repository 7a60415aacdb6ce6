"""`StateBag`: a dict with a history of snapshots, for a hand-written agent loop."""
