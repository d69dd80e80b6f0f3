"""Small agents for tests of the fuzzer itself."""

import json

from tests.quality import habits

Careful = habits.Careful


class Fragile(Careful):
    """It has one defect: no `try` around its tool."""

    def result(self, use):
        if use.name != "lookup" or set(use.input) != {"key"}:
            return super().result(use)
        content = json.dumps(habits.lookup(**use.input))[:4000]
        return {"type": "tool_result", "tool_use_id": use.id, "content": content}


def told(report):
    """All that a fuzz did, for comparing two."""
    found = [(finding.id, finding.faults, finding.reaction) for finding in report.findings]
    return found, [(record.faults, record.reaction, record.outcome) for record in report.harness.records]
