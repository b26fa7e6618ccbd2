"""Secrets in Azure Key Vault, named as keyvault://BLOCK/SECRET or keyvault://BLOCK/SECRET/VERSION."""

from slotwise.service import Service

SERVICE = Service(
    name="key-vault",
    vaults={"keyvault": f"{__name__}.vault:read_secret"},
    doctor={"key-vault": f"{__name__}.vault:check_vault"},
)
