"""The hooks on HTTP clients, sockets and credentials."""
