from urllib.parse import quote, quote_plus

import httpx
import pytest

from slotwise.common import masking


@pytest.mark.parametrize("spelt", [quote, quote_plus, lambda text: httpx.URL(f"/?{text}").query.decode()])
def test_a_secret_is_masked_whichever_of_its_characters_a_url_quotes(spelt):
    secret = 's3cr3t/Pa ss+w0rd"Zé'
    masking.hide_secret_fields({"key": secret, "pin": 48151623, "port": 5432}, is_secret=True)

    assert masking.masked(f"?k={spelt(secret)} 48151623 5432") == "?k=*** *** 5432"
