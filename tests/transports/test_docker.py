"""What can be held true of docker/ without a Docker engine."""

import re
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from support.service import Service, environment, eventually, free_port, velocheck
from velocheck_rules import packaged_rules

DOCKER = Path(__file__).parents[2] / "docker"


def test_alerts_read_metrics_and_labels_that_the_service_has():
    with Service(packaged_rules()) as service:
        service.score()
        eventually(lambda: "\nvelocheck_archive_lag_seconds" in service.http.get("/metrics").text)
        metrics = service.http.get("/metrics").text
    (group,) = YAML(typ="safe").load(DOCKER / "alerts.yaml")["groups"]
    read = {found for rule in group["rules"] for found in re.findall(r"(velocheck_\w+)(?:\{(.*?)\})?", rule["expr"])}
    assert len(read) > 10
    assert [each for each in read if not re.search(rf"^{each[0]}\b.*{re.escape(each[1])}", metrics, re.M)] == []


def test_the_image_and_compose_set_only_variables_that_serve_reads():
    settings = YAML(typ="safe").load(DOCKER / "compose.yaml")["services"]["velocheck"]["environment"]
    text = " ".join([*settings, (DOCKER / "Dockerfile").read_text(), (DOCKER / "healthcheck.py").read_text()])
    known = set(re.findall(r"VELOCHECK_\w+", velocheck("serve", "--help").stdout))
    assert set(re.findall(r"VELOCHECK_\w+", text)) - known == set()


def test_the_health_check_tells_a_running_server_from_none(service):
    def check(port):
        command = [sys.executable, DOCKER / "healthcheck.py"]
        return subprocess.run(command, env=environment(VELOCHECK_HTTP_PORT=str(port)), capture_output=True).returncode

    assert (check(service.port), check(free_port())) == (0, 1)
