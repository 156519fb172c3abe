import pytest

from velocheck_loadtest import trials, wording
from velocheck_loadtest.results import DEGRADED, Recorder


def result_of(latencies_ms, *, rate=1000, lag_ms=0, cpu_share=0.1):
    recorder = Recorder(0.25)
    for serial, latency_ms in enumerate(latencies_ms):
        recorder.noticed(lag_ms / 1000)
        recorder.finished(serial / rate, latency_ms / 1000, None)
    return recorder.result(rate, cpu_share)


def test_percentiles_keep_three_digits():
    result = result_of([serial / 100 for serial in range(1, 10_001)])
    measured = (result.p50_ms, result.p99_ms, result.p999_ms, result.max_ms)
    assert measured == pytest.approx((50, 99, 99.9, 100), rel=0.001)
    assert dict(result.curve)[90] == pytest.approx(90, rel=0.001)


@pytest.mark.parametrize(("requests", "slow", "held"), [(2000, 2, True), (2000, 3, False), (999, 1, False)])
def test_the_slo_allows_one_miss_in_a_thousand_and_p999_agrees(requests, slow, held):
    result = result_of([1] * (requests - slow) + [300] * slow)
    assert result.slo_held is held
    assert (result.p999_ms <= 250) is held


@pytest.mark.parametrize(("requests", "outcome"), [(1, "undecided"), (999, "undecided"), (1000, "held")])
def test_under_a_thousand_requests_cannot_show_that_the_slo_holds(requests, outcome):
    assert wording.verdict(result_of([1] * requests)).startswith(f"SLO {outcome} at")


def test_a_search_goes_on_past_runs_that_are_too_short_and_names_none_of_them():
    def search(capacity):
        return trials.search(lambda rate: result_of([1 if rate <= capacity else 900] * rate, rate=rate), 100)

    assert 1500 / 1.1 <= trials.best(search(1500)).rate <= 1500
    assert trials.best(search(500)) is None
    assert "make the run longer" in wording.search_verdict(None, search(500))


def test_a_workers_report_counts_a_request_with_no_answer_yet_as_a_miss():
    recorder = Recorder(0.25)
    for _ in range(3):
        recorder.noticed(0)
    recorder.finished(0, 0.1, None)
    recorder.finished(0, 0.3, None)
    assert recorder.so_far() == (3, 2)


def test_a_slow_failure_is_one_miss():
    recorder = Recorder(0.25)
    recorder.finished(0, 1.0, DEGRADED)
    result = recorder.result(1, 0)
    assert (result.misses, result.slow, result.degraded) == (1, 0, 1)


def test_the_timeline_puts_a_request_in_the_second_when_it_was_due():
    result = result_of([1] * 9 + [5000] + [2] * 10, rate=10)
    seconds = [(second.second, second.requests, second.misses, second.max_ms) for second in result.timeline]
    assert seconds == [(0, 10, 1, 5000), (1, 10, 0, 2)]


@pytest.mark.parametrize(("strain", "said"), [({}, False), ({"lag_ms": 80}, True), ({"cpu_share": 0.95}, True)])
def test_it_says_when_the_generator_could_not_keep_up(strain, said):
    assert ("could not keep up" in wording.summary(result_of([100] * 10, **strain), "")) is said


@pytest.mark.parametrize("capacity", [1, 7, 130, 1000, 5300, 60_000])
def test_the_search_ends_within_a_tenth_below_the_capacity(capacity):
    results = trials.search(lambda rate: result_of([1 if rate <= capacity else 900] * 1000, rate=rate), 1000)
    best = trials.best(results)
    assert capacity / 1.1 <= best.rate <= capacity
    assert "may hold more" not in wording.search_verdict(best, results)


def test_a_search_in_which_nothing_holds_ends_and_says_so():
    results = trials.search(lambda rate: result_of([900], rate=rate), 8)
    assert [result.rate for result in results] == [8, 8, 4, 2, 1]
    assert wording.search_verdict(trials.best(results), results).startswith("SLO missed at every rate")


def test_a_search_limited_by_the_generator_does_not_blame_the_server():
    def trial(rate):
        return result_of([900], rate=rate, lag_ms=800) if rate > 3000 else result_of([1] * 1000, rate=rate)

    results = trials.search(trial, 1000)
    assert "the generator could not keep up" in wording.search_verdict(trials.best(results), results)


def test_one_stall_does_not_end_the_doubling():
    stalls = {2000}

    def trial(rate):
        is_slow = rate > 5000 or rate in stalls
        stalls.discard(rate)
        return result_of([900 if is_slow else 1] * 1000, rate=rate)

    assert trials.best(trials.search(trial, 1000)).rate == 5000


def test_a_search_does_not_name_a_rate_at_which_the_archive_falls_behind():
    def search(capacity):
        def trial(rate):
            result = result_of([1] * 1000, rate=rate)
            result.archive_lag_ms = 500 if rate <= capacity else 9000
            return result

        results = trials.search(trial, 1000)
        return wording.search_verdict(trials.best(results), results)

    assert search(3000) == "Highest rate that held the SLO: 3,000 a second. Above that, the archive fell behind"
    assert search(0).startswith("The archive fell behind at every rate")
