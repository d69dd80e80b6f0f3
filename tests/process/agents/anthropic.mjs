// Anthropic's SDK, streaming, with one tool of its own.
import Anthropic from "@anthropic-ai/sdk";

const client = new Anthropic();
const schema = { type: "object", properties: { sku: { type: "string" } }, required: ["sku"] };
const tools = [{ name: "check_stock", description: "Counts the items of a SKU.", input_schema: schema }];
const messages = [{ role: "user", content: process.argv[2] }];

for (let turn = 0; turn < 5; turn++) {
  const reply = await client.messages.stream({ model: "scripted", max_tokens: 200, tools, messages }).finalMessage();
  const uses = reply.content.filter((block) => block.type === "tool_use");
  if (!uses.length) {
    console.log(reply.content.map((block) => block.text ?? "").join(""));
    process.exit(0);
  }
  const results = uses.map((use) => ({ type: "tool_result", tool_use_id: use.id, content: "4" }));
  messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
}
throw new Error("Too many turns.");
