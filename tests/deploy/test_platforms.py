"""What load balancers, Kubernetes and Prometheus expect of a server."""

import socket
import time

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support import grpc_client
from support.redis_servers import RedisServer
from support.service import Service, eventually, velocheck

RULES = """
settings: {deadline: 30s}
features: {n: {agg: count, by: [], window: 1h}}
rules: [{id: large, when: amount > 1000, action: review}]
"""


@pytest.mark.slow
def test_during_the_drain_delay_it_is_not_ready_and_still_takes_new_connections():
    with Service(RULES, "--drain-delay", "8s", grpc=True) as service, grpc_client.channel(service) as channel:
        assert [service.http.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        service.process.terminate()
        eventually(lambda: service.http.head("/readyz", headers={"Connection": "close"}).status_code == 503)
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=30)
        assert health.status == health_pb2.HealthCheckResponse.NOT_SERVING
        time.sleep(1.5)  # With no delay, it has closed its port by now.
        assert service.score()["features"] == {"n": 1}
        assert service.process.wait(60) == 0


@pytest.mark.slow
def test_an_idle_connection_is_kept_as_long_as_the_option_says():
    with Service(RULES, "--keep-alive", "1s") as service, socket.create_connection(("127.0.0.1", service.port)) as idle:
        idle.settimeout(30)
        idle.sendall(b"HEAD /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        with idle.makefile("rb") as replies:
            assert replies.read().startswith(b"HTTP/1.1 200")  # The read ends only when the server closes.


@pytest.mark.parametrize("flags", [("--drain-delay", "5"), ("--drain-delay", "2h"), ("--keep-alive", "0s")])
def test_a_bad_duration_is_named(flags):
    done = velocheck("serve", *flags)
    assert (done.returncode, flags[0] in done.stderr) == (2, True)


def test_the_variables_that_kubernetes_makes_of_a_services_name_are_not_settings():
    links = {"VELOCHECK_HTTP_PORT": "tcp://127.0.0.1:8000", "VELOCHECK_GRPC_PORT": "tcp://127.0.0.1:50051"}
    done = velocheck("serve", "--keep-alive", "0s", env=links)  # It is checked after the ports.
    assert "--keep-alive" in done.stderr and "tcp://" not in done.stderr


@pytest.mark.slow
def test_redis_up_follows_redis_when_there_is_no_traffic(tmp_path):
    with RedisServer(tmp_path) as redis, Service(RULES, "--redis", redis.url) as service:
        eventually(lambda: "\nvelocheck_redis_up 1" in service.http.get("/metrics").text)
        redis.kill()
        eventually(lambda: "\nvelocheck_redis_up 0" in service.http.get("/metrics").text)
        redis.start()
        eventually(lambda: "\nvelocheck_redis_up 1" in service.http.get("/metrics").text)
