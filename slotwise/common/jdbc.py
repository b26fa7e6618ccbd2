"""Reading a Databricks JDBC URL as people paste it. No message quotes it, since it holds a secret."""

import re
from urllib.parse import unquote

from slotwise.common.errors import UsageError

_URL = re.compile(
    r"jdbc:(?:spark|databricks)://(?P<host>[^/;?]+)(?:/(?P<schema>[^;?]*))?(?:[;?](?P<rest>.*))?", re.I
)
_FIELDS = {
    "httppath": "http_path",
    "conncatalog": "catalog",
    "connschema": "schema_name",
    "pwd": "token",
    "password": "token",
    "auth_accesstoken": "token",
    "oauth2clientid": "client_id",
    "oauth2secret": "client_secret",
    "azuretenantid": "tenant_id",
}


def block_fields(url: str) -> dict[str, str]:
    """The fields of a DatabricksSql block that the URL gives."""
    # Such a URL holds no white space. Any that is there comes from a wrapped line, as does a backslash before it.
    found = _URL.fullmatch(re.sub(r"\\?\s+|\ufeff", "", url).strip("'\"`"))
    if not found:
        raise UsageError(
            "This is not a Databricks JDBC URL.",
            "It looks like jdbc:databricks://HOST:443/default;httpPath=PATH;UID=token;PWD=SECRET.",
        )
    fields = {"host": found["host"]}
    if found["schema"]:
        fields["schema_name"] = found["schema"]
    for setting in (found["rest"] or "").split(";"):
        name, _, value = setting.partition("=")
        # The workspace's own page shows the URL with <personal-access-token> in the secret's place.
        if name.lower() in _FIELDS and value and not value.startswith("<"):
            fields[_FIELDS[name.lower()]] = value
    if "http_path" not in fields:
        raise UsageError(
            "The JDBC URL has no httpPath.", "Copy it whole from the compute's connection details."
        )
    return {**fields, "http_path": unquote(fields["http_path"])}
