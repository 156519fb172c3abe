"""The tutorial's commands run in one shell, and print what it shows."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.service import environment, free_port

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorial(tmp_path):
    port, blocks = free_port(), re.findall(r"```(sh|text)\n(.*?)```", TUTORIAL, re.S)
    script = "".join(f"{code}\necho NEXT\n" for kind, code in blocks if kind == "sh").replace(":8000", f":{port}")
    script = script.replace("velocheck init\n", "velocheck init\necho 'settings: {deadline: 30s}' > rules/slow.yaml\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = environment(VELOCHECK_HTTP_PORT=str(port), VELOCHECK_GRPC_PORT="0", PATH=path, no_proxy="*")
    options = {"cwd": tmp_path, "env": env, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(["sh", "-ec", script], **options) as shell:
        try:
            output, _ = shell.communicate(timeout=180)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    assert shell.returncode == 0, output
    outputs = iter(output.split("NEXT\n"))
    for kind, code in blocks:
        if kind == "sh":
            printed = next(outputs)
            continue
        for line in code.splitlines():
            assert re.search(".*".join(" +".join(map(re.escape, part.split())) for part in line.split("...")), printed)
