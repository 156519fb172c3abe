"""The image's health check: exits 0 if the server in this container is ready. It reads the server's own variables."""

import http.client
import os
import ssl
import sys

GIVEN = os.environ.get("VELOCHECK_HTTP_PORT", "")
PORT = int(GIVEN) if GIVEN.isdecimal() else 8000
TIMEOUT_S = 3


def is_ready() -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=TIMEOUT_S)
    if os.environ.get("VELOCHECK_TLS_CLIENT_CA"):
        connection.connect()  # with no client certificate, an open port is all that can be seen
        return True
    if os.environ.get("VELOCHECK_TLS_CERT"):
        unverified = ssl.create_default_context()  # the certificate is not made out to 127.0.0.1
        unverified.check_hostname = False
        unverified.verify_mode = ssl.CERT_NONE
        connection = http.client.HTTPSConnection("127.0.0.1", PORT, timeout=TIMEOUT_S, context=unverified)
    connection.request("GET", "/readyz")
    return connection.getresponse().status == 200


try:
    sys.exit(0 if is_ready() else "not ready")
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"not ready: {error}")
