"""From labelled payments to rules, or to a model. It needs the `learn` extra, and no server imports it."""
