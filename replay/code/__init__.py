"""Whose code a file, a frame or a function is: the user's, a library's, Python's or replay's."""
