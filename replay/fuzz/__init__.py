"""The sweep, the search and the findings. Only this imports Hypothesis, and only when a search starts."""
