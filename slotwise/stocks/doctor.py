"""The check that `slotwise doctor` runs on a storage block."""

from slotwise.storage import storage_block


def check_storage(name: str) -> None:
    found = storage_block(name)
    assert found
    # This folder holds nothing, so a large bucket is not walked.
    found[0].list("slotwise-doctor")
