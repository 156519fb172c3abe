"""What people ask of the engine, away from the scoring path."""
