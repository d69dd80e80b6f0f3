"""Hooks on HTTP clients. Each turns a request into an `HttpRequest`, then serves or forwards it.

They are our own, not vcrpy's. Its stubs lift every patch, for all threads, while one of them builds a
connection, so concurrent calls reach the network in replay. They also read a whole body before they return
it, and keep neither chunks nor failures.
"""
