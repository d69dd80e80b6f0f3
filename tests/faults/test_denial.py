from typing import Any

import pytest

from replay.faults.values import denial


@pytest.mark.parametrize(
    ("granted", "annotation", "denied"),
    [
        (True, bool, False),
        ("yes", str, ""),
        ({"approved": True, "approved_by": "Kim"}, dict, {"approved": False, "approved_by": "Kim"}),
        ({"proceed": True, "by": "Grant Lee"}, dict, {"proceed": False, "by": "Grant Lee"}),
        ({"status": "approved"}, Any, {"status": "denied"}),
        ((True, "Fine."), tuple, (False, "Fine.")),
        ({"approved": True}, dict | None, None),
        ({"token": "t1"}, dict, {}),
    ],
)
def test_a_denial_has_the_form_of_the_grant(granted, annotation, denied):
    assert denial(granted, annotation) == denied
