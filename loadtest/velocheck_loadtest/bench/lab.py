"""What scenarios share: their size, the code to run, and files and servers that end with the scenario."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from velocheck.simulator import Simulator
from velocheck_loadtest.bench import workloads
from velocheck_loadtest.bench.versions import CURRENT, Version
from velocheck_loadtest.bench.workloads import Bodies, Rules

T = TypeVar("T")


class Lab:
    def __init__(self, folder: Path, quick: bool, peers: Path, other: Version | None) -> None:
        self.peers = peers
        self.other = other
        self.versions = [CURRENT, other] if other else [CURRENT]
        self._quick = quick
        self._stack = ExitStack()
        self._folder = folder
        self._serial = itertools.count()

    def sized(self, full: T, quick: T) -> T:
        return quick if self._quick else full

    @contextmanager
    def apart(self) -> Iterator[None]:
        """The servers and folders of this block end with it."""
        outer = self._stack
        self._stack = ExitStack()
        try:
            with self._stack:
                yield
        finally:
            self._stack = outer

    def keep(self, resource: AbstractContextManager[T]) -> T:
        return self._stack.enter_context(resource)

    def scratch(self) -> Path:
        """An empty folder."""
        folder = self._folder / str(next(self._serial))
        folder.mkdir()
        self._stack.callback(shutil.rmtree, folder)
        return folder

    def rule_file(self, rules: Rules) -> Path:
        path = self.scratch() / "rules.yaml"
        path.write_bytes(msgspec.json.format(msgspec.json.encode(rules)))
        return path

    def shipped_rules(self, version: Version) -> Path:
        """A copy of them, with the reference's longer deadline."""
        folder = self.scratch()
        shutil.copytree(version.shipped_rules, folder, dirs_exist_ok=True)
        shutil.copy(self.rule_file({"version": 1, "settings": workloads.reference()["settings"]}), folder)
        return folder

    @cached_property
    def regulars(self) -> Bodies:
        """The required fields, on the cards and merchants of `workloads.month_of_payments`."""
        return Bodies(workloads.shoppers(workloads.CARDS, 1000), self.sized(100_000, 5_000), self._folder / "regulars")

    @cached_property
    def strangers(self) -> Bodies:
        """Every optional field, on cards that pay about once a day."""
        return Bodies(Simulator(seed=1, rate=1000), self.sized(200_000, 5_000), self._folder / "strangers")
