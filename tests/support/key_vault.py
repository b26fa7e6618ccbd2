"""A stand-in for Azure Key Vault's one call, with its sign-in by challenge."""

from tests.support.adf import Azure
from tests.support.cloud import Reply, route


class Vault(Azure):
    def __init__(self):
        super().__init__()
        # Each secret's value, or a Reply, and its attributes.
        self.secrets, self.attributes = {}, {}

    def save_block(self, name):
        from slotwise.blocks import KeyVault

        KeyVault(vault_url=self.url, **self.sign_in).save(name, overwrite=True)

    def refusal(self, inner):
        return Reply(
            403, {"error": {"code": "Forbidden", "message": "Not allowed.", "innererror": {"code": inner}}}
        )

    @route("GET", "/secrets/([^/]+)/?([^/]*)", "read", public=True)
    def read(self, request, name, version):
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            challenge = f'Bearer authorization="{self.url}/tenant", resource="https://vault.azure.net"'
            raise Reply(401, {"error": {"code": "Unauthorized"}}, {"WWW-Authenticate": challenge})
        value = self.secrets.get(name, self.error(404, "SecretNotFound", "The secret was not found."))
        if isinstance(value, Reply):
            raise value
        attributes = {"enabled": True, **self.attributes.get(name, {})}
        return {"value": value, "id": f"{self.url}/secrets/{name}/1", "attributes": attributes}
