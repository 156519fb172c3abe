"""`velocheck loadtest` with a user's payloads, reports and a warm store."""

import json
from collections import Counter
from itertools import islice

import pytest

from support.rulesets import ruleset
from support.service import Service, velocheck
from velocheck_loadtest.payloads import Payloads
from velocheck_loadtest.processes import RunError
from velocheck_loadtest.traffic import Traffic

RULES = """
settings: {deadline: 30s}
fields:
  id: {path: data.ref}
  timestamp: {path: data.created}
  card_id: {path: data.cards.0.token}
  tip: number
features:
  hour: {agg: count, by: [], window: 1h}
  month: {agg: count, by: [], window: 30d}
  reported: {agg: count, by: [], where: status == "approved" or status == "declined" or fraud, window: 1h}
  by_card: {agg: count, by: card_id, window: 1d}
  by_shop: {agg: count, by: merchant_id, window: 1d}
  tips: {agg: max, of: tip, by: card_id, window: 1d}
rules: [{id: large, when: amount > 1000, action: review}]
"""


def payloads():
    """200 payments: two on each card, and half of them at one shop."""
    return [
        {
            "data": {"ref": "same", "created": "2001-01-01T00:00:00Z", "cards": [{"token": f"c{n // 2}"}]},
            "merchant_id": "big" if n % 2 else f"shop{n}",
            "amount": 5,
        }
        for n in range(200)
    ]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, payloads())))
    return tmp_path / "p.jsonl"


@pytest.mark.parametrize("text", [json.dumps(payloads(), indent=2), "\n\n".join(map(json.dumps, payloads()))])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_passes_over_a_file_keep_its_spread_of_keys_with_fresh_ids_and_times(tmp_path, text, encoding):
    (tmp_path / "p.json").write_text(text, encoding)
    sent = list(islice(Traffic(Payloads.read(tmp_path / "p.json", ruleset(RULES))).run(100), 1000))
    assert len({body["data"]["ref"] for name, body in sent if name == body["data"]["ref"]}) == 1000
    assert min(body["data"]["created"] for _, body in sent) > 1.7e12
    assert Counter(Counter(body["data"]["cards"][0]["token"] for _, body in sent).values()) == {2: 500}
    assert Counter(Counter(body["merchant_id"] for _, body in sent).values()) == {500: 1, 1: 500}


def test_a_run_on_a_warm_store_begins_with_the_cards_that_paid_last(file):
    traffic = Traffic(Payloads.read(file, ruleset(RULES)), warm=600)
    past = [body["data"]["cards"] for body in traffic.history(86_400_000)]
    assert [body["data"]["cards"] for _, body in islice(traffic.run(100), 200)] == past[400:] != past[:200]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no payloads"),
        ("id,amount\n1,2", "neither JSON Lines nor a JSON array"),
        (json.dumps(payloads()[0]) + "\n{oops}", r"p\.jsonl:2: is not a JSON object"),
        (json.dumps(payloads()[0] | {"amount": "x"}), r"p\.jsonl:1: amount"),
    ],
)
def test_a_bad_file_is_named_before_anything_is_sent(file, text, cause):
    file.write_text(text)
    with pytest.raises(RunError, match=cause):
        Payloads.read(file, ruleset(RULES))


@pytest.mark.parametrize("grpc", [False, True])
@pytest.mark.slow
def test_it_warms_the_store_sends_the_payloads_with_reports_and_names_null_features(file, grpc):
    with Service(RULES, grpc=grpc) as service:
        target = ["--grpc", "--url", f"http://127.0.0.1:{service.grpc_port}"] if grpc else ["--url", service.url]
        options = ["--rules", service.folder, "--file", file, "--warm-payments", 600, "--feedback", 1, "--json"]
        run = velocheck("loadtest", *target, *options, "--rate", 100, "--duration", "300ms", "--slo-p999", "1m")
        result = json.loads(run.stdout)
        assert (result["requests"], result["misses"], result["null_features"]) == (30, 0, ["tips"])
        assert (result["reports"]["sent"], result["reports"]["failed"]) == (30, 0)
        features = service.post("/v1/score", payloads()[0] | {"data": {"ref": "x", "cards": [{"token": "c0"}]}})[
            "features"
        ]
    # Beside the run's 30 are its first trial and this payment. The history's oldest has just left the month.
    assert (features["hour"], features["month"], features["reported"], features["by_card"]) == (32, 631, 30, 1)


@pytest.mark.slow
def test_simulated_shoppers_warm_a_private_server_and_the_summary_names_null_features(tmp_path):
    (tmp_path / "r.yaml").write_text(
        "settings: {deadline: 30s}\nfields: {tip: number}\nrules: [{id: large, when: amount > 1000, action: review}]\n"
        "features: {tips: {agg: max, of: tip, by: card_id, window: 7d}, n: {agg: count, by: card_id, window: 1d}}"
    )
    options = ["--warm-payments", 300, "--feedback", 0.5, "--rate", 100, "--duration", "300ms", "--slo-p999", "1m"]
    run = velocheck("loadtest", "--rules", tmp_path / "r.yaml", *options)
    assert "SLO undecided" in run.stdout, run.stderr
    assert "Filling 7d of history with 300 payments" in run.stderr
    assert [line.split()[-1] for line in run.stdout.splitlines() if "null" in line] == ["tips"]
