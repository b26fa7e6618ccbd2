"""The ledger: what a flow run meant to start, what started, and how that ended.

The ledger, and not Prefect's task runs, is what a retry or a resume goes by. docs/reference.md has its format.
"""

from slotwise.state.ledger.records import AttemptRecord

__all__ = ["AttemptRecord"]
