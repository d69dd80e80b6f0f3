"""Which recorded call answers a call, and if none does, how the nearest one differs."""
