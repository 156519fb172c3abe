"""The console on a large archive: how soon each page appears, and what open consoles cost scoring."""

import multiprocessing
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from multiprocessing.synchronize import Event
from urllib.parse import urlencode

from velocheck.times import now_ms
from velocheck_loadtest.bench.open_loop import Run, drive, latencies, summarise
from velocheck_loadtest.bench.sides import Side
from velocheck_loadtest.processes import LOOPBACK, RunError
from velocheck_rules import DAY_MS

Polls = dict[str, float]
"""Routes, each with the seconds from one request to the next."""

_IS_SHOWN = "document.querySelector('main h1') && !/Loading…|Trying…/.test(document.querySelector('main').innerText)"


def page_times(port: int, pages: dict[str, str], rounds: int) -> dict[str, list[float]]:
    """In Chromium, from a change of the address until nothing is still loading, in milliseconds."""
    from playwright.sync_api import sync_playwright

    times: dict[str, list[float]] = {name: [] for name in pages}
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page()
        for name, address in [*pages.items()] * rounds:
            page.goto(f"http://{LOOPBACK}:{port}/#/nowhere")
            page.get_by_text("No such page.").wait_for()
            time.sleep(0.3)
            start = time.perf_counter()
            page.evaluate("address => location.hash = address", f"#/{address}")
            page.wait_for_function(f"() => {_IS_SHOWN}", polling=10)
            times[name].append((time.perf_counter() - start) * 1000)
            if page.locator("main .notice.bad").count():
                raise RunError(f"void: {address} shows {page.locator('main .notice.bad').first.inner_text()}")
    return times


def with_and_without(side: Side, merchant: str, rounds: int, seconds: float) -> dict[str, dict[str, float]]:
    """Latency at 1,000 a second. The consoles are scripts, since five browsers would take the server's cores."""
    runs: dict[str, list[Run]] = {"no console": [], "five consoles": []}
    context = multiprocessing.get_context("fork")
    for turn in range(rounds):
        for name in list(runs)[:: -1 if turn % 2 else 1]:
            stop = context.Event()
            consoles = context.Process(
                target=_ask, args=(side.server.port, _five(merchant) * (name != "no console"), stop)
            )
            consoles.start()
            try:
                runs[name].append(drive(side, 1000, seconds))
            finally:
                stop.set()
                consoles.join()
            if consoles.exitcode:
                raise RunError("void: a console's request failed")
    return {name: latencies(summarise(own)) for name, own in runs.items()}


def _five(merchant: str) -> list[Polls]:
    """What five pages ask for. Each is opened anew in every round, so a slow poll is made at least once."""
    key, week = urlencode({"merchant_id": merchant}), urlencode({"from": now_ms() - 7 * DAY_MS, "steps": 28})
    pages: list[Polls] = [
        {"stats?span=10m": 5, "jumps?span=10m": 5},
        {"decisions?limit=25": 2, "decisions?limit=1": 2},
        {"reviews?limit=25": 5, "reviews?limit=1": 5, "viewers": 4},
        {f"reports/rules?{week}": 60},
        {f"summary?{key}": 60, f"decisions?{key}&limit=25": 60},
    ]
    return [polls | {"status": 2} for polls in pages]


def _ask(port: int, consoles: list[Polls], stop: Event) -> None:
    def console(number: int) -> None:
        polls = consoles[number]
        due = dict.fromkeys(polls, time.monotonic() + 0.5 + 0.7 * number)
        with closing(HTTPConnection(LOOPBACK, port, timeout=30)) as connection:
            while not stop.wait(max(0, min(due.values()) - time.monotonic())):
                route = min(due, key=due.__getitem__)
                connection.request("GET", f"/v1/{route}")
                reply = connection.getresponse()
                if (body := reply.read()) and reply.status != 200:
                    raise RunError(f"{route} gave {body!r}")
                due[route] = time.monotonic() + polls[route]

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(console, range(len(consoles))))
