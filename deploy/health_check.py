"""The images' health check: exits with 0 if the service in this container is ready."""

import os
import socket
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

SECONDS = 8


def is_ready() -> bool:
    port = int(os.environ.get("WARDCAST_PORT") or 8000)
    if os.environ.get("WARDCAST_TLS_CLIENT_CA"):
        # With no client certificate, an open port is all that can be seen.
        socket.create_connection(("localhost", port), SECONDS).close()
        return True
    connection = HTTPConnection("localhost", port, timeout=SECONDS)
    if os.environ.get("WARDCAST_TLS_CERT"):
        # The certificate is for the public name. Nothing secret is sent, and nothing leaves the container.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection("localhost", port, timeout=SECONDS, context=unverified)
    connection.request("GET", "/health/ready")
    return connection.getresponse().status == 200


if __name__ == "__main__":
    try:
        sys.exit(0 if is_ready() else "Not ready.")
    except OSError as error:
        sys.exit(f"No answer: {error}")
