"""The manual's commands take each processor's report of disputes, and only frauds become frauds."""

import re
import shlex
from pathlib import Path

import pytest

from support.service import Service, velocheck

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/daily-file.md").read_text().replace("\\\n", "")


def stripe_charge(number):
    return {"id": f"ch_example{number}", "amount": 100, "currency": "eur"}


def adyen_webhook(number):
    item = {"pspReference": f"EXAMPLE00000000{number}", "merchantAccountCode": "ExampleShop"}
    return {"notificationItems": [{"NotificationRequestItem": item | {"amount": {"value": 100, "currency": "EUR"}}}]}


@pytest.mark.parametrize(
    ("name", "payment", "frauds"),
    [
        ("stripe", stripe_charge, {1: "2026-03-20T09:14", 4: "2026-03-21T16:30"}),
        pytest.param(
            "adyen",
            adyen_webhook,
            {1: "2026-03-20T08:14", 3: "2026-04-02T05:45", 4: "2026-04-02T14:30"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_only_disputes_for_fraud_become_labels(name, payment, frauds, tmp_path):
    rules = (
        (ROOT / f"rules/examples/{name}/rules.yaml").read_text().replace("settings:", "settings:\n  deadline: 30s", 1)
    )
    with Service(rules) as service:
        ids = {number: service.post("/v1/score", payment(number))["id"] for number in range(1, 6)}
        for command in re.findall(rf"^velocheck (feedback rules/examples/{name}/.*)", PAGE, re.M):
            done = velocheck(*shlex.split(command), "--url", service.url, "--refused", tmp_path / "r.csv", cwd=ROOT)
            assert done.returncode == 0, done.stderr
        for number, payment_id in ids.items():
            reports = service.get(f"/v1/decisions/{payment_id}")["reports"]
            expected = [({"fraud": True}, frauds[number])] if number in frauds else []
            assert [(each["facts"], each["reported_at"][:16]) for each in reports] == expected
