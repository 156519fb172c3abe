"""Rules that keep an archive need a place for it, or the word that none is wanted."""

import signal

import pytest

from support.service import Service, eventually, free_port, fresh, velocheck

PLAIN = "settings: {deadline: 30s}\nrules: [{id: big, when: amount > 100, action: block}]"
ARCHIVED = "settings: {deadline: 30s, keep_archive: 30d}\nrules: [{id: big, when: amount > 100, action: review}]"
CHOICES = ("--archive postgresql://", "--archive sqlite:///", "--archive none")


def test_serve_names_the_choices_and_does_not_start(redis_url, tmp_path):
    (tmp_path / "r.yaml").write_text(ARCHIVED)
    flags = ("--rules", "r.yaml", "--redis", redis_url, "--port", free_port(), "--grpc-port", 0)
    refused = velocheck("serve", *flags, cwd=tmp_path, timeout=60)
    assert refused.returncode == 1
    assert refused.stderr.startswith("error: the rules set keep_archive")
    assert all(choice in refused.stderr for choice in CHOICES)


@pytest.mark.slow
def test_a_reload_is_refused_and_the_last_good_rules_serve_on(redis_url):
    with Service(PLAIN, "--redis", redis_url, "--namespace", fresh()) as service:
        (service.folder / "rules.yaml").write_text(ARCHIVED)
        service.process.send_signal(signal.SIGHUP)
        error = eventually(lambda: service.get("/v1/rules").get("reload_error"))
        assert all(choice in error for choice in CHOICES)
        eventually(lambda: "--archive none" in service.log)
        assert service.score(amount=101)["decision"] == "block"
        (service.folder / "rules.yaml").write_text(PLAIN.replace("100", "200"))
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: service.score(amount=101)["decision"] == "allow")
        assert not service.get("/v1/rules").get("reload_error")


@pytest.mark.parametrize("store", ["outside", "embedded"])
@pytest.mark.slow
def test_none_keeps_no_archive(redis_url, store):
    flags = ("--redis", redis_url, "--namespace", fresh()) if store == "outside" else ()
    with Service(ARCHIVED, *flags, env={"VELOCHECK_ARCHIVE": "none"}) as service:
        paid = service.score(amount=101)
        assert [each["id"] for each in service.get("/v1/decisions")["decisions"]] == [paid["id"]]
        assert service.get("/v1/status")["archive_lag_ms"] is None
        assert not list(service.home.rglob("*.sqlite"))


@pytest.mark.parametrize("command", ["report", "backtest"])
@pytest.mark.slow
def test_a_command_that_reads_an_archive_refuses_none(tmp_path, command):
    refused = velocheck(command, "--archive", "none", cwd=tmp_path)
    assert refused.returncode == 1
    assert "is none, so there is no archive to read" in refused.stderr
