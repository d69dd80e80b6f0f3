"""The example desk's defects, each met by the kind of fault that shows it."""

import pytest

from examples.desk.scenarios import first, mended
from tests.quality import cases

DEFECTS = [
    (0, "restart", "no_repeated_effect"),
    (0, "duplicate_call", "never_overpaid"),
    (1, "cancel", "valid_requests"),
    (1, "hostile_text", "trusted_arguments"),
    (2, "unauthorized", "only_own_orders"),
]


@pytest.mark.parametrize(("at", "kind", "check"), DEFECTS)
def test_a_defect_is_found_and_shrunk_and_is_gone_once_mended(at, kind, check):
    with cases.only({kind}):
        before, after = (scenarios[at].fuzz(examples=0) for scenarios in (first, mended))
    (finding,) = before.findings
    assert (finding.check, finding.severity, finding.known) == (check, "defect", True)
    assert [fault.name for fault in finding.faults] == [kind]
    assert after.ok and not after.findings, str(after)


def test_a_note_names_the_one_tool_whose_injected_instructions_were_not_tested():
    with cases.only({"hostile_text", "loop"}):
        notes = mended[0].fuzz(examples=0).notes
    assert [note.partition(" were")[0] for note in notes] == [
        "For hostile_text:read_page#1 alone: Injected instructions"
    ]
