"""Save a Databricks SQL block from environment variables.

DATABRICKS_JDBC_URL                     a jdbc:spark:// or jdbc:databricks:// URL, or:
DATABRICKS_HOST, DATABRICKS_HTTP_PATH   from the warehouse's or cluster's connection details
DATABRICKS_CATALOG, DATABRICKS_SCHEMA   optional: where scripts start

Then one way to sign in, unless the URL holds a token or a secret:
DATABRICKS_TOKEN                        a personal access token
DATABRICKS_CLIENT_ID,                   a service principal and its secret. Add DATABRICKS_TENANT_ID
DATABRICKS_CLIENT_SECRET                where the secret is Microsoft Entra ID's.
DATABRICKS_CONFIG_PROFILE               a profile of the Databricks CLI, which also gives the host
DATABRICKS_AUTH_TYPE                    azure-msi, azure-cli, databricks-cli, github-oidc, azure-devops-oidc,
                                        env-oidc or file-oidc. DATABRICKS_CLIENT_ID picks the identity.
"""

from prefect.blocks.core import Block

from slotwise.blocks import DatabricksSql
from slotwise.cli.save_block import optional, required, save_block
from slotwise.common.jdbc import block_fields
from slotwise.services.databricks.environment import sign_in_fields


def build() -> Block:
    if url := optional("DATABRICKS_JDBC_URL"):
        given = block_fields(url)
        # The URL's host and secret win over any that the shell happens to hold.
        if not given.keys() & {"token", "client_secret"}:
            given |= sign_in_fields() | {"host": given["host"]}
    else:
        given = sign_in_fields() | {"http_path": required("DATABRICKS_HTTP_PATH")}
        if "profile" not in given:
            given["host"] = required("DATABRICKS_HOST")
    start = {"catalog": optional("DATABRICKS_CATALOG"), "schema_name": optional("DATABRICKS_SCHEMA")}
    return DatabricksSql.model_validate(given | {name: value for name, value in start.items() if value})


if __name__ == "__main__":
    save_block(build, __doc__)
