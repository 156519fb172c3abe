import signal
import subprocess

import pytest

from support.service import environment, eventually, with_hangup


@pytest.mark.parametrize(("inherited", "status", "left"), [(signal.SIG_DFL, 130, []), (signal.SIG_IGN, 0, ["o.html"])])
def test_a_closed_terminal_leaves_no_draft_and_nohup_carries_on(tmp_path, inherited, status, left):
    with subprocess.Popen(
        [*with_hangup(inherited), "backtest", "-", "--report", "o.html"],
        cwd=tmp_path,
        env=environment(),
        stdin=subprocess.PIPE,
    ) as process:
        process.stdin.write(b"timestamp,card_id,merchant_id,amount\n2026-03-13 10:00,c,m,1\n" + b"\n" * (1 << 20))
        process.stdin.flush()
        eventually(lambda: list(tmp_path.glob(".*.part")))
        process.send_signal(signal.SIGHUP)
    assert (process.returncode, [path.name for path in tmp_path.iterdir()]) == (status, left)
