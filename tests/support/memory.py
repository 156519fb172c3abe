"""Watches a process's resident memory."""

import threading

import psutil


class Growth:
    """`megabytes` is the most that a process has grown within the block.

    A process that passes `most` is killed, so that a failing test cannot take the machine down with it.
    """

    def __init__(self, process, most):
        self.megabytes = 0
        self._process, self._most = process, most
        self._start = process.memory_info().rss
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    @classmethod
    def of_worker(cls, service, most):
        """For a service with one worker and a Redis of the test's."""
        service.get("/readyz")  # An earlier test may have killed the worker, and this waits for the next.
        (worker,) = psutil.Process(service.process.pid).children()
        return cls(worker, most)

    def _watch(self):
        while not self._done.wait(0.005) and self.megabytes <= self._most:
            self.megabytes = max(self.megabytes, (self._process.memory_info().rss - self._start) // 10**6)
        if self.megabytes > self._most:
            self._process.kill()

    def __enter__(self):
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._watcher.join()
        assert self.megabytes <= self._most, f"the process grew by more than {self._most} MB"
