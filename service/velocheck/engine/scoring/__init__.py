"""An event's path from its body to its answer. Start at pipeline.py."""
