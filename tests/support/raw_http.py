"""HTTP written by hand, for what a library would not send."""

import json
import socket
from http.client import parse_headers


class Wire:
    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.send = self.socket.sendall
        self.file = self.socket.makefile("rb")

    def read(self):
        status = int(self.file.readline().split()[1])
        self.headers = parse_headers(self.file)
        return status, json.loads(self.file.read(int(self.headers.get("content-length", 0))) or "null")

    def close(self):
        self.file.close()
        self.socket.close()


def post(body, *headers, path="/v1/score", version="1.1"):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = [f"POST {path} HTTP/{version}", "Host: localhost", f"Content-Length: {len(data)}", *headers]
    return "\r\n".join([*head, "", ""]).encode() + data
