"""The sweep, the search and the findings. Hypothesis is imported here alone, and only when a search starts."""
