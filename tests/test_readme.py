"""What the README tells a newcomer to do works, and the manual's links lead somewhere."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.service import Service
from velocheck.cli import COMMANDS, build_app
from velocheck_rules import load_sources, packaged_rules

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def block(language, containing=""):
    return next(code for code in re.findall(rf"```{language}\n(.*?)```", README, re.S) if containing in code)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_fifth_payment_is_blocked(tmp_path):
    folder = shutil.copytree(packaged_rules(), tmp_path / "rules")
    (folder / "patience.yaml").write_text("version: 1\nsettings: {deadline: 30s}\n")
    with Service(folder) as service:
        script = block("sh", "curl").replace("http://127.0.0.1:8000", service.url)
        lines = subprocess.check_output(
            ["sh", "-c", script], text=True, env=os.environ | {"no_proxy": "*"}
        ).splitlines()
    assert [json.loads(line)["decision"] for line in lines] == ["allow"] * 4 + ["block"]
    assert re.match(".*".join(re.escape(part.strip()) for part in block("text").split("...")), lines[-1])


def test_the_rule_file_loads_without_warnings():
    ruleset = load_sources({"rules.yaml": block("yaml")}, ROOT)
    assert (len(ruleset.rules), ruleset.warnings) == (1, ())


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_of_each_command_has_an_example(command):
    shown = CliRunner().invoke(build_app(), [command, "--help"], prog_name="velocheck").stdout
    assert re.search(rf"^ +(\$ |Example: )?velocheck {command}\b", shown, re.M)


def test_every_link_in_the_manual_has_its_target():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
