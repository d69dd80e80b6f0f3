"""The host for an agent in this process."""
