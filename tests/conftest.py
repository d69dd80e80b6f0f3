import os
import signal

pytest_plugins = ["tests.support.leaks"]

# A job that a shell starts in the background ignores Ctrl-C, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What the shell has set must not reach the sessions and runs that tests start.
for name in ("PYTEST_ADDOPTS", "REPLAY_MODE"):
    os.environ.pop(name, None)
