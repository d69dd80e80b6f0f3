"""The example agents: ordinary programs on the anthropic SDK."""
