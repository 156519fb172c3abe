"""Writes out a feature that has a list of windows."""

import re
from dataclasses import replace

from velocheck_rules.syntax.documents import Item


def one_for_each_window(name: str, key: Item, feature: Item) -> list[tuple[str, Item, Item]]:
    """The name, the place and the definition of each feature that this one stands for."""
    windows = feature.mapping.get("window", key).value
    if not (isinstance(windows, list) and windows and all(window.text for window in windows)):
        return [(name, key, feature)]
    made = []
    for window in windows:
        own = f"{name}_{re.sub('[^A-Za-z0-9]', '_', window.text.replace(' ', ''))}"
        made.append((own, replace(window, value=own), replace(feature, value=feature.mapping | {"window": window})))
    return made
