"""Save a Data Factory block from environment variables.

AZURE_SUBSCRIPTION_ID, AZURE_RESOURCE_GROUP, AZURE_FACTORY_NAME   where the factory is
AZURE_TENANT_ID, AZURE_CLIENT_ID, AZURE_CLIENT_SECRET             a service principal; without a
                                                                  secret, Azure's default credential
AZURE_AUTHORITY_HOST, AZURE_MANAGEMENT_URL                        only for a sovereign cloud
"""

from prefect.blocks.core import Block

from slotwise.blocks import DataFactory
from slotwise.cli.save_block import azure_sign_in, optional, required, save_block


def build() -> Block:
    return DataFactory.model_validate(
        {
            "subscription_id": required("AZURE_SUBSCRIPTION_ID"),
            "resource_group": required("AZURE_RESOURCE_GROUP"),
            "factory_name": required("AZURE_FACTORY_NAME"),
            **azure_sign_in(),
            "management_url": optional("AZURE_MANAGEMENT_URL"),
        }
    )


if __name__ == "__main__":
    save_block(build, __doc__)
