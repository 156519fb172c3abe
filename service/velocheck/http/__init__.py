"""The HTTP API. These are the pieces that routes are written with; `velocheck.http.app` assembles them."""

from velocheck.http.backend import backend_of
from velocheck.http.bodies import read_object, respond
from velocheck.http.gate import ANALYSE, MONITOR, caller
from velocheck.http.paths import register_text_parameters
from velocheck.http.schemas import returns

__all__ = ["ANALYSE", "MONITOR", "backend_of", "caller", "read_object", "respond", "returns"]

register_text_parameters()
