"""Save a Fabric Workspace block from environment variables.

FABRIC_WORKSPACE                                        the workspace's name or id
FABRIC_API_URL                                          only where it is not https://api.fabric.microsoft.com
AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET   a service principal; without a secret, a managed identity
AZURE_AUTHORITY_HOST                                    only for a sovereign cloud
"""

from prefect.blocks.core import Block

from slotwise.blocks import FabricWorkspace
from slotwise.cli.save_block import azure_sign_in, optional, required, save_block


def build() -> Block:
    return FabricWorkspace.model_validate(
        {
            "workspace": required("FABRIC_WORKSPACE"),
            **({"api_url": url} if (url := optional("FABRIC_API_URL")) else {}),
            **azure_sign_in(),
        }
    )


if __name__ == "__main__":
    save_block(build, __doc__)
