"""A container's processors and memory, as Kubernetes takes them."""


def resources(cpu: str | None, memory: str | None) -> dict[str, dict[str, str]]:
    """Both are requested, and only memory is limited: a limit on processors would leave idle ones unused."""
    limits = {"memory": memory} if memory else {}
    return {"requests": {**({"cpu": cpu} if cpu else {}), **limits}, "limits": limits}
