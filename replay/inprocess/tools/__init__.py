"""Lists the functions that are tools, and intercepts them."""
