"""Secrets in AWS Secrets Manager, named as awssecret://BLOCK, where BLOCK is one of prefect-aws's AWS Secret blocks."""

from slotwise.service import Service

SERVICE = Service(
    name="aws-secrets",
    vaults={"awssecret": f"{__name__}.vault:read_secret"},
    doctor={"aws-secret": f"{__name__}.vault:check_secret"},
)
