// OpenAI's Agents SDK, with the tools of the MCP server whose command follows the question.
import { Agent, MCPServerStdio, run } from "@openai/agents";

const [question, command, ...args] = process.argv.slice(2);
const shop = new MCPServerStdio({ command, args });
await shop.connect();
try {
  const agent = new Agent({ name: "clerk", model: "scripted", mcpServers: [shop] });
  console.log((await run(agent, question)).finalOutput);
} finally {
  await shop.close();
}
