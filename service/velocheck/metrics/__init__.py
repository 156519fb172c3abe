"""Prometheus metrics over all workers.

A worker counts in a `Tally` of plain integers, because a write to prometheus-client takes a lock and costs more than
the rest of the counting together. Once a second, and at each scrape, `Metrics` hands the tally to the library's
multiprocess files and to the console's stats, and begins another.
"""

from velocheck.metrics.counting import Metrics
from velocheck.metrics.files import MetricFiles, forget_gauges
from velocheck.metrics.folder import MetricsFolder
from velocheck.metrics.tally import Tally

__all__ = ["MetricFiles", "Metrics", "MetricsFolder", "Tally", "forget_gauges"]
