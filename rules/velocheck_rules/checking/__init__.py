"""The meaning of a rule set: names are resolved, types are checked, and every error is gathered."""
