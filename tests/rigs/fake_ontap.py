"""A local TLS server that follows ONTAP's documented contract for /api/storage/volumes and /api/cluster/nodes."""

import base64
import json
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

USER, PASSWORD = "monitor", "s3cret-w0rd"
#: The FlexGroup's constituents, each with its MB/s. A read is 64 kB and takes 400 us.
PARTS = {"train__0001": 70, "train__0002": 10, "train__0003": 10, "train__0004": 10}
SERIALS = [f"79234500010{number}" for number in range(1, 5)]
_VERSION = {"full": "NetApp Release 9.16.1P3: Thu Apr 24 02:50:10 UTC 2025", "generation": 9, "major": 16, "minor": 1}
_PAGE, _CLOCK_AHEAD_S = 3, 7200


def _record(name, mb_s):
    stamp = int(time.time()) + _CLOCK_AHEAD_S
    read = (stamp % 10**6) * mb_s * 10**6
    counts = {"throughput_raw": read, "iops_raw": read / 64_000, "latency_raw": read / 64_000 * 400}
    statistics = {key: {"read": count, "write": 0, "other": 0, "total": count} for key, count in counts.items()}
    statistics |= {
        "status": "ok",
        "timestamp": datetime.fromtimestamp(stamp, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
    return {"uuid": f"id-{name}", "name": name, "style": "flexgroup", "svm": {"name": "ml"}, "statistics": statistics}


def _node(number, serial, fields):
    """A collection gives only the keys of its records, and the fields that are asked for."""
    known = {"model": "AFF-A90", "serial_number": serial, "version": _VERSION}
    return {"uuid": f"id-{number}", "name": f"row7-{number:02}", **{x: known[x] for x in fields if x in known}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        collection, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            return self._send(401, {"error": {"message": "not authorized", "code": "6"}})
        if collection == "/api/cluster/nodes":
            records = [_node(*each, query.get("fields", "").split(",")) for each in enumerate(SERIALS, start=1)]
        elif query.get("is_constituent") == "true" and query.get("flexgroup.uuid") == "id-train":
            records = [_record(*part) for part in PARTS.items()]
        else:
            records = [_record("train", sum(PARTS.values()))] if query.get("name") == "train" else []
        start = int(query.get("start", 0))
        page = {"records": records[start : start + _PAGE], "_links": {}}
        if start + _PAGE < len(records):
            page["_links"]["next"] = {"href": f"{collection}?" + urlencode(query | {"start": start + _PAGE})}
        self._send(200, page)

    def _send(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@contextmanager
def fake_ontap(folder, name="IP:127.0.0.1"):
    """`name` is all that its certificate names."""
    key, certificate = folder / "key.pem", folder / "ca.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1"
    names = ["-addext", f"subjectAltName={name}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests, server.url, server.ca = [], f"https://127.0.0.1:{server.server_port}", str(certificate)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
