"""Read-only calls to ONTAP's REST API.

`http.client` follows no redirect and uses no proxy, so the credentials go to the named host and nowhere else.
"""

import base64
import http.client
import json
import os
import ssl
from typing import Any
from urllib.parse import urlencode, urlsplit

from feedcheck.base.errors import InputError
from feedcheck.base.processes import CREDENTIALS

_TIMEOUT_S, _MOST_BYTES, _MOST_PAGES = 10.0, 20_000_000, 200


class ArrayTrouble(Exception):
    """The end of a sentence that begins with the array's name. It never quotes the array or a credential."""

    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message)
        #: Asking again cannot help, and after a failed login could lock the account.
        self.lasting = lasting


class OntapClient:
    def __init__(self, url: str, ca_file: str | None) -> None:
        self.host = urlsplit(url).netloc
        self._authorization = _authorization()
        try:
            self._tls = ssl.create_default_context(cafile=ca_file)
        except OSError:
            raise InputError(f"--ontap-ca: {ca_file} is not a readable certificate. Give a PEM file.") from None

    def volumes(self, **query: str) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = []
        path = f"/api/storage/volumes?{urlencode(query)}"
        for _ in range(_MOST_PAGES):
            page = self._get(path)
            records += page["records"]
            if not (href := page.get("_links", {}).get("next", {}).get("href")):
                return records
            path = urlsplit(href)._replace(scheme="", netloc="").geturl()
        raise ArrayTrouble("sent a list without an end", lasting=True)

    def _get(self, path: str) -> Any:
        connection = http.client.HTTPSConnection(self.host, timeout=_TIMEOUT_S, context=self._tls)
        try:
            connection.request("GET", path, headers={"Authorization": self._authorization})
            response = connection.getresponse()
            body = response.read(_MOST_BYTES)
        except ssl.SSLCertVerificationError as error:
            said = f"has a certificate that cannot be verified ({error.verify_message}). Give its CA with --ontap-ca"
            raise ArrayTrouble(said, lasting=True) from None
        except (OSError, http.client.HTTPException) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            raise ArrayTrouble(f"could not be reached ({why}). Check --ontap and the network") from None
        finally:
            connection.close()
        if response.status == 401:
            raise ArrayTrouble("refused the login (401). Check ONTAP_USERNAME and ONTAP_PASSWORD", lasting=True)
        if response.status == 403:
            raise ArrayTrouble("denied access (403). Let the user read /api/storage/volumes", lasting=True)
        if response.status != 200:
            raise ArrayTrouble(f"answered with status {response.status}. Check that it runs ONTAP 9.7 or later")
        return json.loads(body)


def _authorization() -> str:
    user, password, token = (os.environ.get(name, "") for name in CREDENTIALS)
    if user and password:
        return "Basic " + base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    if (token := token.strip()) and token.isascii() and token.isprintable():
        return f"Bearer {token}"
    raise InputError(
        "--ontap needs a login. Set ONTAP_USERNAME and ONTAP_PASSWORD, or ONTAP_TOKEN, in the environment."
    )
