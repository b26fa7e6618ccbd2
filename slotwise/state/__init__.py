"""What a run stores: its ledger, its owner and its durations."""
