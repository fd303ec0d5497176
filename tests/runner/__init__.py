"""The program behind scripts/test."""
