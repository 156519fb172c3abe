"""The OpenAPI document and the manual say what the server does."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.service import Service, velocheck

MANUAL = (Path(__file__).parents[2] / "docs" / "server.md").read_text()


def test_declared_fields_and_event_types_are_described(service):
    schemas = service.http.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Transaction"]["required"] == ["id", "card_id", "merchant_id"]
    assert "number" in schemas["Transaction"]["properties"]["risk"]["type"]
    assert list(schemas["Event.login"]["properties"]) == ["id", "timestamp", "card_id", "ok", "dry_run"]
    assert service.post("/v1/score", schemas["Transaction"]["examples"][0])["decision"] == "allow"


def test_a_reports_id_is_described_as_the_service_takes_it(service):
    schemas = service.get("/openapi.json")["components"]["schemas"]
    terms = schemas["Feedback"]["properties"]
    longest = "x" * terms["report"]["maxLength"]
    assert terms["undo"]["maxLength"] == len(longest) and "report" in schemas["FeedbackReceipt"]["properties"]
    body = {"id": service.score()["id"], "fraud": True}
    assert service.post("/v1/feedback", body | {"report": longest})["report"] == longest
    assert service.http.post("/v1/feedback", json=body | {"report": f"{longest}x"}).status_code == 422


def test_generated_requests_get_documented_responses(locked, tmp_path):
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    result = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{locked.url}/openapi.json"),
            *("--header", "Authorization: Bearer admin-key", "--checks", checks, "--phases", "examples,fuzzing"),
            *("--max-examples", "15", "--seed", "1", "--suppress-health-check", "all", "--no-color"),
        ],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stdout + result.stderr + locked.log
    assert int(re.search(r"Tested: (\d+)", result.stdout)[1]) >= 19


def test_real_answers_fit_their_schemas(service):
    jsonschema = pytest.importorskip("jsonschema")
    document = service.get("/openapi.json")
    service.call("PUT", "/v1/lists/frozen/schema")
    body = {"id": "schema", "card_id": "schema", "merchant_id": "m", "amount": 1.5, "device_id": "d"}
    for method, template, path, sent in [
        ("post", "/v1/score", None, body),
        ("post", "/v1/score/batch", None, {"transactions": [body, {}]}),
        ("post", "/v1/feedback", None, {"id": "schema", "status": "approved"}),
        ("post", "/v1/feedback/batch", None, {"reports": [{"id": "schema", "fraud": False}, {}]}),
        ("post", "/v1/events/{type}", "/v1/events/login", {"id": "schema"}),
        ("get", "/v1/decisions/{id}", "/v1/decisions/schema", None),
        ("get", "/v1/lists/{name}", "/v1/lists/frozen", None),
        ("get", "/v1/top/{feature}", "/v1/top/device_uses?merchant_id=m", None),
        ("get", "/v1/rules/{ruleset}", f"/v1/rules/{service.get('/v1/rules')['ruleset']}", None),
    ]:
        schema = document["paths"][template][method]["responses"]["200"]["content"]["application/json"]["schema"]
        answer = service.http.request(method, path or template, json=sent).json()
        jsonschema.validate(answer, {**schema, "components": document["components"]})


def matches(shown, got):
    """In the manual, ... stands for any value, or for more members of an object."""
    if isinstance(shown, dict):
        members = {name: value for name, value in shown.items() if name != "..."}
        same_names = members.keys() <= got.keys() if "..." in shown else members.keys() == got.keys()
        return same_names and all(matches(value, got[name]) for name, value in members.items())
    if isinstance(shown, list):
        return len(shown) == len(got) and all(map(matches, shown, got))
    return shown in ("...", got)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("name", ["api", "payment-life"])
@pytest.mark.slow
def test_the_manuals_examples_give_what_they_show(redis_url, name):
    page = (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text()
    rules = re.search(r"```yaml\n(.*?)```", page, re.S)[1] + "settings: {deadline: 30s}"
    examples = re.findall(r"^\$ (curl .*?)\n(.*?)(?=^\$|^```)", page, re.S | re.M)
    assert len(examples) == page.count("$ curl") > 0
    with Service(rules, "--redis", redis_url, "--namespace", name) as service:
        for command, output in examples:
            words = shlex.split(command.replace("localhost:8000", service.url))
            got = json.loads(subprocess.check_output([*words, "--silent", "--noproxy", "*"]))
            shown = json.loads(output.replace(", ...}", ', "...": 0}').replace(": ...", ': "..."'))
            assert matches(shown, got), (command, got)


def test_the_manual_names_every_flag_variable_and_metric(service):
    names = set(re.findall(r"--[a-z-]{3,}|VELOCHECK_\w+", velocheck("serve", "--help").stdout)) - {"--help"}
    metrics = set(re.findall(r"^# TYPE velocheck_(\w+)", service.http.get("/metrics").text, re.M))
    assert "--workers" in names and "decisions_total" in metrics
    assert [name for name in names | metrics if f"`{name}`" not in MANUAL] == []
