"""Examples that need more than replay itself. Install the `test` extra."""
