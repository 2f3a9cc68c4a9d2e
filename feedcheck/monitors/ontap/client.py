"""Read-only calls to ONTAP's REST API.

`http.client` follows no redirect and uses no proxy, so the credentials go to the named host and nowhere else.
"""

import base64
import http.client
import json
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from feedcheck.base.errors import InputError
from feedcheck.base.secrets import ONTAP_LOGIN

_TIMEOUT_S, _MOST_BYTES, _MOST_PAGES = 10.0, 20_000_000, 200


class ArrayTrouble(Exception):
    """The end of a sentence that begins with the array's name. It never quotes the array or a credential."""

    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message)
        #: Asking again cannot help, and after a failed login could lock the account.
        self.lasting = lasting


@contextmanager
def reading_answers() -> Iterator[None]:
    """Turns the errors that an answer of the wrong shape causes into an `ArrayTrouble`."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ArrayTrouble("did not answer as ONTAP does. Give --ontap the cluster's management address") from None


class OntapClient:
    def __init__(self, url: str, ca_file: str | None) -> None:
        """`ca_file` holds the authority that signed the array's certificate, or that very certificate."""
        self.host = urlsplit(url).netloc
        self._authorization = _authorization()
        try:
            self._pinned = _certificates_in(ca_file) if ca_file else []
            self._tls = ssl.create_default_context(cadata=b"".join(self._pinned) or None)
        except (OSError, ValueError):
            raise InputError(f"--ontap-ca: {ca_file} is not a readable certificate. Give a PEM file.") from None

    def volumes(self, **query: str) -> list[dict[str, Any]]:
        return self.records("/api/storage/volumes", **query)

    def records(self, collection: str, **query: str) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = []
        path = f"{collection}?{urlencode(query)}"
        for _ in range(_MOST_PAGES):
            page = self._get(path, collection)
            records += page["records"]
            if not (href := page.get("_links", {}).get("next", {}).get("href")):
                return records
            path = urlsplit(href)._replace(scheme="", netloc="").geturl()
        raise ArrayTrouble("sent a list without an end", lasting=True)

    def _get(self, path: str, collection: str) -> Any:
        try:
            with closing(self._connected()) as connection:
                connection.request("GET", path, headers={"Authorization": self._authorization})
                response = connection.getresponse()
                body = response.read(_MOST_BYTES)
        except (OSError, http.client.HTTPException) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            raise ArrayTrouble(f"could not be reached ({why}). Check --ontap and the network") from None
        if response.status == 401:
            raise ArrayTrouble("refused the login (401). Check ONTAP_USERNAME and ONTAP_PASSWORD", lasting=True)
        if response.status == 403:
            raise ArrayTrouble(f"denied access (403). Let the user read {collection}", lasting=True)
        if response.status != 200:
            raise ArrayTrouble(f"answered with status {response.status}. Check that it runs ONTAP 9.7 or later")
        return json.loads(body)

    def _connected(self) -> http.client.HTTPSConnection:
        """Nothing is sent until the server has shown a certificate that verifies, or exactly one that is pinned."""
        try:
            return self._connect(self._tls)
        except ssl.SSLCertVerificationError as error:
            why = error.verify_message.rstrip(".")
        if not self._pinned:
            fix = "Save its certificate, or its CA's, as a PEM file, and give that as --ontap-ca"
            raise ArrayTrouble(f"has a certificate that cannot be verified ({why}). {fix}", lasting=True)
        # A factory certificate names only the cluster, so it never verifies by address.
        by_pin = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        by_pin.check_hostname, by_pin.verify_mode = False, ssl.CERT_NONE
        connection = self._connect(by_pin)
        if connection.sock.getpeercert(binary_form=True) in self._pinned:
            return connection
        connection.close()
        fix = "Put the array's own certificate in that file, or give --ontap a name that the certificate has"
        raise ArrayTrouble(f"has a certificate that --ontap-ca neither holds nor verifies ({why}). {fix}", lasting=True)

    def _connect(self, tls: ssl.SSLContext) -> http.client.HTTPSConnection:
        connection = http.client.HTTPSConnection(self.host, timeout=_TIMEOUT_S, context=tls)
        connection.connect()
        return connection


def _certificates_in(path: str) -> list[bytes]:
    """ONTAP prints a certificate indented and after a label, which OpenSSL would refuse."""
    blocks = re.findall(rb"-----BEGIN CERTIFICATE-----([^-]+)-----END", Path(path).read_bytes())
    if not blocks:
        raise ValueError(path)
    return list(map(base64.b64decode, blocks))


def _authorization() -> str:
    user, password, token = (os.environ.get(name, "") for name in ONTAP_LOGIN)
    if user and password:
        return "Basic " + base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    if (token := token.strip()) and token.isascii() and token.isprintable():
        return f"Bearer {token}"
    raise InputError(
        "--ontap needs a login. Set ONTAP_USERNAME and ONTAP_PASSWORD, or ONTAP_TOKEN, in the environment."
    )
