"""What is kept about decisions."""
