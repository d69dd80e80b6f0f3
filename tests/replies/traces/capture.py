"""Writes the traces beside it, with the real instrumentation. The model is our scripted loopback server.

From the project's root, with opentelemetry-sdk, opentelemetry-exporter-otlp-proto-common and the
instrumentation installed:

    python -m tests.replies.traces.capture NAME

NAME is openai_v2 (opentelemetry-instrumentation-openai-v2), no_content (the same, as it comes), openllmetry
(opentelemetry-instrumentation-anthropic) or pydantic_ai.
"""

import base64
import json
import os
import sys
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.servers import calls, model_server, says

SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}


def check_stock(sku: str) -> dict:
    """How many of an item are left."""
    return {"sku": sku, "left": 3 if sku == "A1" else 0}


def model(asked):
    sku = asked.prompt.split()[1]
    if not asked.results:
        return calls(("check_stock", {"sku": sku}))
    return says(f"{json.loads(asked.results[-1])['left']} of {sku} are left.")


def with_openai(url, question):
    import openai

    tools = [{"type": "function", "function": {"name": "check_stock", "parameters": SCHEMA}}]
    messages = [{"role": "user", "content": question}]
    with openai.OpenAI(base_url=url + "/v1", api_key="test") as client:
        while True:
            reply = client.chat.completions.create(model="scripted", messages=messages, tools=tools)
            message = reply.choices[0].message
            if not message.tool_calls:
                return
            messages.append(message.model_dump(exclude_none=True))
            for call in message.tool_calls:
                result = check_stock(**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


def with_anthropic(url, question):
    import anthropic

    tools = [{"name": "check_stock", "input_schema": SCHEMA}]
    messages = [{"role": "user", "content": question}]
    with anthropic.Anthropic(base_url=url, api_key="test") as client:
        while True:
            reply = client.messages.create(model="scripted", max_tokens=100, messages=messages, tools=tools)
            if reply.stop_reason != "tool_use":
                return
            use = reply.content[-1]
            result = {
                "type": "tool_result",
                "tool_use_id": use.id,
                "content": json.dumps(check_stock(**use.input)),
            }
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": [result]},
            ]


def with_pydantic_ai(url, question):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all()
    provider = OpenAIProvider(base_url=url + "/v1", api_key="test")
    Agent(OpenAIChatModel("scripted", provider=provider), tools=[check_stock]).run_sync(question)


def main(name):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    if name == "openai_v2":
        os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    if name == "openllmetry":
        from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor

        AnthropicInstrumentor().instrument()
    elif name != "pydantic_ai":
        from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

        OpenAIInstrumentor().instrument()
    ask = {"openllmetry": with_anthropic, "pydantic_ai": with_pydantic_ai}.get(name, with_openai)
    with model_server(model) as server:
        for sku in ("A1", "B2") if name == "openai_v2" else ("A1",):
            ask(server.url, f"Is {sku} in stock?")
    document = MessageToDict(encode_spans(exporter.get_finished_spans()), use_integers_for_enums=True)
    for scope in (scope for resource in document["resourceSpans"] for scope in resource["scopeSpans"]):
        for span in scope["spans"]:
            # OTLP JSON differs from protobuf's own in spelling ids in hex.
            for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[key] = base64.b64decode(span[key]).hex()
    Path(__file__).with_name(f"{name}.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
