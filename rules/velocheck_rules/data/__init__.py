"""The tables, lists and models that a rule set names."""
