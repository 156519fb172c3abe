"""What is remembered of an event: how it is stored, finished by any worker, and changed by feedback."""
