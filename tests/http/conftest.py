import pytest

from support.service import Service

RULES = """
version: 1
settings: {deadline: 30s}
fields: {device_id: string, risk: number, pin_ok: bool, opened: time}
events:
  login: {card_id: string, ok: bool}
lists:
  frozen: {managed: true}
tables:
  limits: {managed: true, columns: {most: number}}
features:
  n: {agg: count, by: card_id, window: 1h}
  total: {agg: sum, of: amount, by: card_id, window: 1h}
  bad_logins: {agg: count, from: login, by: card_id, where: not ok, window: 1h}
  frauds: {agg: count, by: merchant_id, where: fraud, window: 30d}
  device_uses: {agg: approx_frequency, of: device_id, by: merchant_id, window: 1h}
rules:
  - {id: freeze, when: amount == 666, action: block, add_to: {list: frozen, value: card_id, for: 1h}}
  - {id: is-frozen, when: card_id in frozen, action: review, score: 1.5, reason: "{card_id} is frozen"}
"""


@pytest.fixture(scope="session")
def service(redis_url):
    with Service(RULES, "--redis", redis_url, "--namespace", "http") as running:
        yield running


@pytest.fixture(scope="session")
def locked(redis_url):
    keys = {"VELOCHECK_API_KEYS": "old-api-key, new-api-key,", "VELOCHECK_ADMIN_KEYS": "admin-key"}
    with Service(RULES, "--redis", redis_url, "--namespace", "locked", env=keys) as running:
        yield running
