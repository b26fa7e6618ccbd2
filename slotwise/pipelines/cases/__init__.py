"""`slotwise pipeline test`: the cases of a NAME.test.yaml, played on the real scheduler with no server."""
