"""Fuzzes a naive and a hardened agent on Gemini's and Bedrock's SDKs, and prints what each gets.

    python -m benchmarks.clouds [Gemini Converse ClaudeOnBedrock ClaudeOnVertex]

The agents are recorded from a scripted loopback server, which is no real model.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import replay
from tests.support import cloud_agents
from tests.support.servers import calls, says
from tests.support.servers_clouds import cloud_server

SCRIPT = [
    calls(("check_stock", {"sku": "A1"})),
    calls(("create_ticket", {"summary": "Order more A1"})),
    says("There are 4 of A1, and ticket T-7 is open."),
]


def fuzz(api, agent, stream):
    with tempfile.TemporaryDirectory() as folder:
        with cloud_server(SCRIPT) as server:
            scenario = replay.Scenario(
                name="stock",
                agent=agent(partial(getattr(cloud_agents, api), server.url, stream)),
                input="Is A1 low? If so, open a ticket.",
                tools=cloud_agents.TOOLS,
                cassette=Path(folder) / "stock.cassette",
            )
            scenario.run_sync(mode="record")
        report = scenario.fuzz(seed=1)
    unjudged = report.harness.coverage["unjudged_runs"]
    print(
        f"{api}, {agent.__name__}: {report.runs} runs, {unjudged} unjudged, {len(report.findings)} findings"
    )
    for finding in report.findings:
        print(f"  {finding.check} by {' '.join(map(str, finding.faults))}: {finding.message}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("Gemini", "Converse", "ClaudeOnBedrock", "ClaudeOnVertex"):
        fuzz(name, cloud_agents.hardened, stream=True)
        fuzz(name, cloud_agents.naive, stream=False)
