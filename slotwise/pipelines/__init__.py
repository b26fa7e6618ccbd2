"""Pipelines written in YAML. No module here names a service: the registry supplies the kinds of task."""
