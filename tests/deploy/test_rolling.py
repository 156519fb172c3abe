import itertools
import json

import pytest

from support.rolling import COUNTER, find_nginx, roll
from support.service import fresh, payment

pytestmark = pytest.mark.skipif(find_nginx() is None, reason="nginx is not installed")


@pytest.mark.parametrize(("delay", "failures"), [("5s", {None}), ("0s", {None, "HTTP 502"})])
@pytest.mark.slow
def test_a_rolling_deploy_harms_no_payment_if_servers_drain(in_memory_url, tmp_path, delay, failures):
    rules = {
        "features": COUNTER,
        "settings": {"deadline": "30s"},
        "rules": [{"id": "all", "when": "payments > 0", "score": 1}],
    }
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    options = ["--rules", tmp_path / "rules.yaml", "--redis", in_memory_url, "--namespace", fresh()]
    bodies = (json.dumps(payment()).encode() for _ in itertools.count())
    run, counted = roll(tmp_path, [*options, "--drain-delay", delay], bodies, rate=100)
    assert set(run.failures) == failures
    assert counted == run.failures.count(None) > 300
