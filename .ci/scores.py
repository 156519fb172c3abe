"""Starts the velocheck that is installed beside this Python, and checks that the fifth payment is blocked."""

from pathlib import Path

import httpx

from velocheck_loadtest.processes import LOOPBACK, private_server

Path("rules/patience.yaml").write_text("version: 1\nsettings: {deadline: 30s}\n")
payment = {"card_id": "c", "merchant_id": "m", "amount": 20}
with private_server(Path("rules"), grpc=True) as server, httpx.Client(trust_env=False, timeout=60) as http:
    answers = [http.post(f"http://{LOOPBACK}:{server.port}/v1/score", json=payment | {"id": id}) for id in "abcde"]
assert [answer.json()["decision"] for answer in answers] == ["allow"] * 4 + ["block"]
