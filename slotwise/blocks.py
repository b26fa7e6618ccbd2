"""slotwise's block types. Imports no vendor's SDK."""

import re
from typing import Any, Literal, Self

from prefect.blocks.core import Block
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from slotwise.common.errors import UsageError
from slotwise.common.jdbc import block_fields

_HTTP_PATH = re.compile(
    r"/?sql/(?:1\.0/(?:warehouses|endpoints)/(?P<warehouse>[\w-]+)"
    r"|protocolv1/o/(?P<workspace>\d+)/(?P<cluster>[\w-]+))/?(?:\?[ow]=(?P<query>[\w-]+))?"
)
# These are the values of DATABRICKS_AUTH_TYPE in Databricks' own tools.
AuthType = Literal[
    "databricks-cli", "azure-cli", "azure-msi", "github-oidc", "azure-devops-oidc", "env-oidc", "file-oidc"
]


class _NeededFirst(BaseModel):
    """A block whose form begins with the required fields, and not with those that it inherits."""

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        schema = super().model_json_schema(*args, **kwargs)
        names = sorted(schema["properties"], key=lambda name: name not in schema.get("required", ()))
        for position, name in enumerate(names):
            schema["properties"][name]["position"] = position
        return schema


class DataFactory(Block):
    """An Azure Data Factory, and the identity that runs its pipelines."""

    _block_type_name = "Data Factory"
    _block_type_slug = "data-factory"

    subscription_id: str = Field(description="The Azure subscription that holds the factory.")
    resource_group: str = Field(description="The factory's resource group.")
    factory_name: str = Field(description="The factory's name.")
    tenant_id: str | None = Field(default=None, description="The service principal's tenant.")
    client_id: str | None = Field(
        default=None, description="The service principal's id, or a user-assigned managed identity's."
    )
    client_secret: SecretStr | None = Field(
        default=None, description="Leave empty to use Azure's default credential, such as a managed identity."
    )
    authority: str | None = Field(default=None, description="The sign-in URL of a sovereign cloud.")
    management_url: str | None = Field(
        default=None, description="The Resource Manager URL of a sovereign cloud."
    )


class AzureSignIn(BaseModel):
    """The fields that say how to sign in to Azure, as a Data Factory block has them too."""

    tenant_id: str | None = Field(default=None, description="The service principal's tenant.")
    client_id: str | None = Field(
        default=None, description="The service principal's id, or a user-assigned managed identity's."
    )
    client_secret: SecretStr | None = Field(
        default=None, description="Leave empty to use Azure's default credential, such as a managed identity."
    )
    authority: str | None = Field(default=None, description="The sign-in URL of a sovereign cloud.")


class SynapseWorkspace(AzureSignIn, _NeededFirst, Block):
    """An Azure Synapse workspace, and the identity that runs its pipelines."""

    _block_type_name = "Synapse Workspace"
    _block_type_slug = "synapse-workspace"

    endpoint: str = Field(description="Its development endpoint, such as https://NAME.dev.azuresynapse.net.")


class FabricWorkspace(AzureSignIn, _NeededFirst, Block):
    """A Microsoft Fabric workspace, and the identity that runs its pipelines and notebooks."""

    _block_type_name = "Fabric Workspace"
    _block_type_slug = "fabric-workspace"

    workspace: str = Field(description="The workspace's name or id.")
    api_url: str = Field(default="https://api.fabric.microsoft.com", description="Where Fabric's API is.")


class KeyVault(AzureSignIn, _NeededFirst, Block):
    """An Azure Key Vault. Name one of its secrets as keyvault://BLOCK/SECRET."""

    _block_type_name = "Key Vault"
    _block_type_slug = "key-vault"

    vault_url: str = Field(description="Such as https://NAME.vault.azure.net.")


class DatabricksSignIn(BaseModel):
    """The fields of both Databricks blocks that say which workspace to reach, and how to sign in to it."""

    model_config = ConfigDict(hide_input_in_errors=True)

    host: str | None = Field(
        default=None, description="The workspace's host name or URL. It is needed unless `profile` is given."
    )
    workspace_id: str | None = Field(
        default=None, description="Only on a host that workspaces share: what follows ?o= in the URL."
    )
    token: SecretStr | None = Field(default=None, description="A personal access token.")
    client_id: str | None = Field(
        default=None, description="A service principal's id, or a user-assigned managed identity's."
    )
    client_secret: SecretStr | None = Field(default=None, description="That service principal's secret.")
    tenant_id: str | None = Field(default=None, description="Only where the secret is Microsoft Entra ID's.")
    profile: str | None = Field(
        default=None, description="A profile in ~/.databrickscfg on the machine that runs the flow."
    )
    auth_type: AuthType | None = Field(
        default=None, description="A way to sign in that needs no stored secret."
    )

    @model_validator(mode="before")
    @classmethod
    def _workspace_id_from_url(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and (found := split_address(str(fields.get("host")))[1]):
            return {**fields, "workspace_id": fields.get("workspace_id") or found}
        return fields

    @field_validator("host")
    @classmethod
    def _bare_host(cls, url: str | None) -> str | None:
        host = split_address(url or "")[0].lower().removesuffix(":443")
        if url and not re.fullmatch(r"[\w.-]+(:\d+)?", host):
            raise ValueError("The host must be a name such as adb-123.4.azuredatabricks.net.")
        return host or None

    @model_validator(mode="after")
    def _can_sign_in(self) -> Self:
        if not (self.host or self.profile):
            raise ValueError("It needs a host, or a profile that names one.")
        if not (self.token or (self.client_id and self.client_secret) or self.profile or self.auth_type):
            raise ValueError(
                "It needs a token (PWD in a JDBC URL), an OAuth client id and secret, a profile or an auth type."
            )
        if self.auth_type in ("github-oidc", "azure-devops-oidc") and not (self.client_id or self.profile):
            raise ValueError(f"{self.auth_type} needs a client id.")
        return self


class DatabricksWorkspace(DatabricksSignIn, Block):
    """A Databricks workspace to run jobs in, reached through a CLI profile, a managed identity or OIDC."""

    _block_type_name = "Databricks Workspace"
    _block_type_slug = "databricks-workspace"


class DatabricksSql(DatabricksSignIn, _NeededFirst, Block):
    """A Databricks SQL warehouse or all-purpose cluster, and how to sign in to it."""

    _block_type_name = "Databricks SQL"
    _block_type_slug = "databricks-sql"

    http_path: str = Field(description="The HTTP path in the compute's connection details.")
    catalog: str | None = Field(default=None, description="The catalog that scripts start in.")
    schema_name: str | None = Field(default=None, description="The schema that scripts start in.")

    @classmethod
    def from_jdbc_url(cls, url: str, **fields: Any) -> Self:
        """Read a `jdbc:spark://` or `jdbc:databricks://` URL. `fields` add to it, such as a token."""
        try:
            return cls(**{**block_fields(url), **fields})
        except ValidationError as error:
            causes = " ".join(each["msg"].removeprefix("Value error, ") for each in error.errors())
            raise UsageError(f"The JDBC URL does not make a block. {causes}") from None

    @property
    def warehouse_id(self) -> str | None:
        return (found := _HTTP_PATH.fullmatch(self.http_path)) and found["warehouse"]

    @property
    def cluster_id(self) -> str | None:
        return (found := _HTTP_PATH.fullmatch(self.http_path)) and found["cluster"]

    @field_validator("http_path")
    @classmethod
    def _known_path(cls, path: str) -> str:
        if not _HTTP_PATH.fullmatch(path.strip()):
            raise ValueError(
                "The HTTP path must be /sql/1.0/warehouses/ID or sql/protocolv1/o/WORKSPACE/CLUSTER."
            )
        return path.strip()

    @model_validator(mode="after")
    def _workspace_id_from_path(self) -> Self:
        found = _HTTP_PATH.fullmatch(self.http_path)
        # A cluster's path has a 0 where the host alone names the workspace.
        if found and (given := found["query"] or found["workspace"]) not in (None, "0"):
            self.workspace_id = self.workspace_id or given
        return self


def split_address(url: str) -> tuple[str, str | None]:
    """The host of a Databricks URL as a browser shows it, and the workspace id in its `?o=` or `?w=`."""
    found = re.search(r"[?&][ow]=([\w-]+)", url)
    return re.split(r"[/?#]", re.sub(r"(?i)^https://", "", url.strip()))[0], found and found[1]
