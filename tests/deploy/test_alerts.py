"""Prometheus's own tool evaluates the alerts, over a healthy deployment and a troubled one beside it."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

pytestmark = pytest.mark.skipif(shutil.which("promtool") is None, reason="promtool is not installed")
DOCKER = Path(__file__).parents[2] / "docker"
ALERTS = YAML(typ="safe").load(DOCKER / "alerts.yaml")

# Each series has a sample every 30 seconds, and is judged after half an hour.
ZERO = "0+0x60"
ONE = "1+0x60"
RISING = "0+100x60"
BUSY = "0+1000000x60"
HEALTHY = {
    "up": ONE,
    "velocheck_redis_up": ONE,
    'velocheck_decisions_total{decision="allow"}': BUSY,
    'velocheck_decisions_total{decision="block"}': ZERO,
    "velocheck_degraded_total": ZERO,
    'velocheck_score_duration_seconds_bucket{le="0.25"}': BUSY,
    "velocheck_score_duration_seconds_count": BUSY,
    'velocheck_ruleset_workers{ruleset="healthy"}': ONE,
    "velocheck_rebuilding": ZERO,
    'velocheck_incidents_open{kind="attack"}': ZERO,
    "velocheck_archive_lag_seconds": ONE,
}
# The troubled deployment is so small that its shares would vanish if the two were added up.
FEW_ALLOWED = {'velocheck_decisions_total{decision="allow"}': RISING}
TROUBLES = {
    "Down": {"up": ZERO},
    "Gone": {"up": "1+0x40 stale"},
    "RedisDown": {"velocheck_redis_up": ZERO},
    "Degraded": {"velocheck_degraded_total": RISING, **FEW_ALLOWED},
    "Dropping": {"velocheck_dropped_total": RISING},
    "StorageRefused": {'velocheck_storage_refusals_total{code="OOM"}': RISING},
    "DiskFailing": {"velocheck_disk_failing": ONE},
    "StorageLost": {"velocheck_storage_losses_total": "_x50 1+0x10"},
    "Rebuilding": {"velocheck_rebuilding": ONE},
    "Shedding": {"velocheck_shed_total": RISING},
    "Slow": {
        'velocheck_score_duration_seconds_bucket{le="0.25"}': ZERO,
        "velocheck_score_duration_seconds_count": RISING,
    },
    "BlockingMany": {'velocheck_decisions_total{decision="block"}': RISING, **FEW_ALLOWED},
    "ReloadFailing": {"velocheck_reload_failing": ONE},
    "QuickRuleBroken": {'velocheck_quick_rules{state="broken"}': ONE},
    "RulesDiffer": {'velocheck_ruleset_workers{ruleset="old"}': ONE, 'velocheck_ruleset_workers{ruleset="new"}': ONE},
    "WorkersRestarting": {"velocheck_worker_restarts_total": RISING},
    "Recovering": {"velocheck_recovered_total": RISING},
    "ArchiveBehind": {"velocheck_archive_lag_seconds": "61+0x60"},
    "ArchiveLosing": {"velocheck_archive_lost_total": RISING},
    "KeysFailing": {"velocheck_keys_failing": ONE},
    "ReviewsDropped": {"velocheck_reviews_dropped_total": RISING},
    "UnderAttack": {'velocheck_incidents_open{kind="attack"}': ONE},
    "IssuerOutage": {'velocheck_incidents_open{kind="outage"}': ONE},
    "WebhookFailing": {'velocheck_webhook_posts_total{result="given_up"}': RISING},
}


def scraped(namespace, values, pod="0"):
    """With the labels that the Prometheus Operator gives."""
    target = f'job="velocheck",namespace="{namespace}",service="fraud-velocheck",instance="{pod}",pod="{pod}"'
    for series, samples in values.items():
        name, _, labels = series.removesuffix("}").partition("{")
        yield {"series": f"{name}{{{target},{labels}}}", "values": samples}


def case(*series, firing):
    """`firing` has the name and the namespace of every alert that fires."""
    labels = [f'{{alertname="Velocheck{name}",namespace="{namespace}"}}' for name, namespace in firing]
    expected = [{"labels": each.replace(',namespace=""', ""), "value": 1} for each in labels]
    query = 'count by (alertname, namespace) (ALERTS{alertstate="firing"})'
    return {
        "interval": "30s",
        "input_series": list(series),
        "promql_expr_test": [{"expr": query, "eval_time": "30m", "exp_samples": expected}],
    }


def trouble_in(namespace, name):
    return scraped(namespace, {"up": ONE} | TROUBLES[name])


def evaluate(folder, rules, cases):
    (folder / "alerts.json").write_text(json.dumps(rules))
    (folder / "cases.json").write_text(json.dumps({"rule_files": ["alerts.json"], "tests": cases}))
    done = subprocess.run(["promtool", "test", "rules", folder / "cases.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_for_the_troubled_deployment_alone(tmp_path):
    assert {rule["alert"] for rule in ALERTS["groups"][0]["rules"]} == {f"Velocheck{name}" for name in TROUBLES}
    healthy = list(scraped("production", HEALTHY))
    cases = [case(*healthy, *trouble_in("staging", name), firing=[(name, "staging")]) for name in TROUBLES]
    evaluate(tmp_path, ALERTS, cases)


def test_rule_sets_may_differ_between_deployments_and_not_between_the_pods_of_one(tmp_path):
    healthy = list(scraped("production", HEALTHY))
    other = {"up": ONE, 'velocheck_ruleset_workers{ruleset="other"}': ONE}
    cases = [
        case(*healthy, *scraped("staging", other), firing=[]),
        case(*healthy, *scraped("production", other, pod="1"), firing=[("RulesDiffer", "production")]),
    ]
    evaluate(tmp_path, ALERTS, cases)


def test_one_alert_fires_when_every_pod_is_gone_and_none_when_some_are(tmp_path):
    cases = [
        case(firing=[("Gone", "")]),
        case(*trouble_in("production", "Gone"), firing=[("Gone", "")]),
        case(*trouble_in("production", "Gone"), *scraped("production", HEALTHY, pod="1"), firing=[]),
    ]
    evaluate(tmp_path, ALERTS, cases)


@pytest.mark.skipif(shutil.which("helm") is None, reason="Helm is not installed")
@pytest.mark.slow
def test_a_releases_alerts_watch_its_own_pods_and_no_others(tmp_path):
    values = "image.repository=velocheck,prometheus.rules=true,prometheus.serviceMonitor=true"
    text = subprocess.check_output(["helm", "template", "fraud", DOCKER / "helm", "-n", "production", "--set", values])
    (rules,) = (each["spec"] for each in YAML(typ="safe").load_all(text) if each["kind"] == "PrometheusRule")
    healthy = list(scraped("production", HEALTHY))
    own = [case(*trouble_in("production", name), firing=[(name, "production")]) for name in TROUBLES]
    others = [case(*healthy, *trouble_in("staging", name), firing=[]) for name in TROUBLES]
    evaluate(tmp_path, rules, own + others)
