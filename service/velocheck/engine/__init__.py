"""Takes events in, and gives answers. `engine.py` is the facade, and `scoring/pipeline.py` the path of an event."""

from velocheck.engine.admin.decisions import Decisions
from velocheck.engine.alerts import Alert
from velocheck.engine.engine import Engine, open_decisions, open_engine
from velocheck.engine.observer import Observer
from velocheck.engine.rulesets.catalog import describe
from velocheck.engine.rulesets.features import key_fields
from velocheck.engine.rulesets.sizing import HistoryInfo, histories
from velocheck.engine.scoring.ordering import Feedback, Record, Score, Step
from velocheck_state import REVIEW_CAP

__all__ = [
    "REVIEW_CAP",
    "Alert",
    "Decisions",
    "Engine",
    "Feedback",
    "HistoryInfo",
    "Observer",
    "Record",
    "Score",
    "Step",
    "describe",
    "histories",
    "key_fields",
    "open_decisions",
    "open_engine",
]
