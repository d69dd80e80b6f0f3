"""The suite also runs with the oldest libraries that replay accepts. A test that needs more says so here."""

from importlib.metadata import version

import pytest
from packaging.requirements import Requirement


def needs(requirement):
    """Skips the running test, unless what is installed meets `requirement`."""
    wanted = Requirement(requirement)
    if (found := version(wanted.name)) not in wanted.specifier:
        pytest.skip(f"needs {requirement}, and {found} is installed", allow_module_level=True)
