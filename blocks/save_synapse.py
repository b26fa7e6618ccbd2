"""Save a Synapse Workspace block from environment variables.

SYNAPSE_ENDPOINT                                        such as https://NAME.dev.azuresynapse.net
AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET   a service principal; without a secret, a managed identity
AZURE_AUTHORITY_HOST                                    only for a sovereign cloud
"""

from prefect.blocks.core import Block

from slotwise.blocks import SynapseWorkspace
from slotwise.cli.save_block import azure_sign_in, required, save_block


def build() -> Block:
    return SynapseWorkspace.model_validate({"endpoint": required("SYNAPSE_ENDPOINT"), **azure_sign_in()})


if __name__ == "__main__":
    save_block(build, __doc__)
