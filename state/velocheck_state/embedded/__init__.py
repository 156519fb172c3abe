"""A real Redis or Valkey server as a child process, for use without an outside one."""

from velocheck_state.embedded.folder import DataLost, EmbeddedError, running_url
from velocheck_state.embedded.server import EmbeddedRedis

__all__ = ["DataLost", "EmbeddedError", "EmbeddedRedis", "running_url"]
