"""A checked rule set to the Python functions that run for each event."""
