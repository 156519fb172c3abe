"""Why a decision was made, for the console and the terminal."""

from velocheck.explain.explanation import Explanation, definitions_of, explain

__all__ = ["Explanation", "definitions_of", "explain"]
