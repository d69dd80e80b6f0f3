// The Vercel AI SDK, streaming, with one tool of its own.
import { anthropic } from "@ai-sdk/anthropic";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const check_stock = tool({
  description: "Counts the items of a SKU.",
  inputSchema: z.object({ sku: z.string() }),
  execute: async () => 4,
});
const result = streamText({
  model: anthropic("scripted"),
  maxOutputTokens: 200,
  prompt: process.argv[2],
  tools: { check_stock },
  stopWhen: stepCountIs(5),
});
for await (const piece of result.textStream) process.stdout.write(piece);
