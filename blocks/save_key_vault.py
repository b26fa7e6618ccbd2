"""Save a Key Vault block from environment variables.

AZURE_KEY_VAULT_URL                                     such as https://NAME.vault.azure.net
AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET   a service principal; without a secret, a managed identity
AZURE_AUTHORITY_HOST                                    only for a sovereign cloud
"""

from prefect.blocks.core import Block

from slotwise.blocks import KeyVault
from slotwise.cli.save_block import azure_sign_in, required, save_block


def build() -> Block:
    return KeyVault.model_validate({"vault_url": required("AZURE_KEY_VAULT_URL"), **azure_sign_in()})


if __name__ == "__main__":
    save_block(build, __doc__)
