"""Histories and the windows over them: what to compute, how to ask Redis for it, and how to read the reply."""
