"""The form of a rule file: YAML to a tree with positions, and the keys and types that each part may have."""
