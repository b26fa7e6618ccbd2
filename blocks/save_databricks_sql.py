"""Save a Databricks SQL block from environment variables.

DATABRICKS_JDBC_URL                               a jdbc:spark:// or jdbc:databricks:// URL, or:
DATABRICKS_HOST, DATABRICKS_HTTP_PATH             from the warehouse's or cluster's connection details
DATABRICKS_TOKEN                                  unless the URL holds it, or:
DATABRICKS_CLIENT_ID, DATABRICKS_CLIENT_SECRET    a service principal, for OAuth
DATABRICKS_TENANT_ID                              only where that secret is Microsoft Entra ID's
DATABRICKS_CATALOG, DATABRICKS_SCHEMA             optional: where scripts start
"""

from prefect.blocks.core import Block

from slotwise.blocks import DatabricksSql
from slotwise.cli.save_block import optional, required, save_block
from slotwise.common.jdbc import block_fields

SIGN_IN = ("token", "client_id", "client_secret", "tenant_id")


def build() -> Block:
    if url := optional("DATABRICKS_JDBC_URL"):
        given = block_fields(url)
    else:
        given = {"host": required("DATABRICKS_HOST"), "http_path": required("DATABRICKS_HTTP_PATH")}
    fields = {"catalog": optional("DATABRICKS_CATALOG"), "schema_name": optional("DATABRICKS_SCHEMA")}
    # A secret in the URL wins over one that the shell happens to hold.
    if not given.keys() & {"token", "client_secret"}:
        fields |= {name: optional(f"DATABRICKS_{name.upper()}") for name in SIGN_IN}
    return DatabricksSql.model_validate(given | {name: value for name, value in fields.items() if value})


if __name__ == "__main__":
    save_block(build, __doc__)
