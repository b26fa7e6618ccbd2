"""Reading a block's sign-in from the environment variables that Databricks' own tools use."""

import os

# A block has no auth type for these, because its secret implies them.
WITH_SECRET = ("pat", "oauth-m2m", "azure-client-secret")


def sign_in_fields() -> dict[str, str]:
    """The fields for one way to sign in. An auth type comes first, then a secret, then a profile."""
    names = ["host", "workspace_id", "token", "client_id", "client_secret", "tenant_id", "auth_type"]
    variables = {name: f"DATABRICKS_{name.upper()}" for name in names} | {
        "profile": "DATABRICKS_CONFIG_PROFILE"
    }
    fields = {name: value for name, variable in variables.items() if (value := os.environ.get(variable))}
    if fields.get("auth_type") == "azure-msi" and (client_id := os.environ.get("ARM_CLIENT_ID")):
        fields.setdefault("client_id", client_id)
    if fields.get("auth_type", "pat") not in WITH_SECRET:
        unused = {"token", "client_secret"}
    elif fields.keys() & {"token", "client_secret"}:
        unused = {"auth_type", "profile"}
    else:
        unused = {"auth_type"}
    return {name: value for name, value in fields.items() if name not in unused}
