"""Turning other tools' pipelines into slotwise's."""
