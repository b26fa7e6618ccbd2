"""Save a block for Databricks jobs from environment variables.

DATABRICKS_HOST              the workspace, such as dbc-1a2b.cloud.databricks.com

Then one way to sign in:
DATABRICKS_TOKEN             a personal access token
DATABRICKS_CLIENT_ID,        a service principal and its secret. Add DATABRICKS_TENANT_ID
DATABRICKS_CLIENT_SECRET     where the secret is Microsoft Entra ID's.
DATABRICKS_CONFIG_PROFILE    a profile of the Databricks CLI, which also gives the host
DATABRICKS_AUTH_TYPE         azure-msi, azure-cli, databricks-cli, github-oidc, azure-devops-oidc,
                             env-oidc or file-oidc. DATABRICKS_CLIENT_ID picks the identity.

A token or a secret makes a Databricks Credentials block, and the others a Databricks Workspace block.
"""

from prefect.blocks.core import Block
from prefect_databricks import DatabricksCredentials

from slotwise.blocks import DatabricksWorkspace
from slotwise.cli.save_block import required, save_block
from slotwise.services.databricks.environment import sign_in_fields


def build() -> Block:
    fields = sign_in_fields()
    if "profile" not in fields:
        fields["host"] = required("DATABRICKS_HOST")
    block = DatabricksWorkspace.model_validate(fields)
    if not (block.token or block.client_secret):
        return block
    instance = f"{block.host}?o={block.workspace_id}" if block.workspace_id else block.host
    secrets = {name: getattr(block, name) for name in ("token", "client_id", "client_secret", "tenant_id")}
    credentials: Block = DatabricksCredentials.model_validate({"databricks_instance": instance, **secrets})
    return credentials


if __name__ == "__main__":
    save_block(build, __doc__)
