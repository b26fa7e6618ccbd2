"""The pull step that deployments name. Users have stored those deployments, so this path never changes."""

from slotwise.pipelines.runtime.bundle import unpack

__all__ = ["unpack"]
