"""Remote runs: the ledger, and the one loop that starts, finds again, polls and cancels them."""
