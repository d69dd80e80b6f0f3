"""An agent loop that holds under every fault. Each guard names the check that fails without it."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic

MAX_STEPS = 8
TOOL_TIMEOUT_S = 60
RESULT_CHARS = 4_000
HISTORY_CHARS = 100_000
SORRY = "Sorry, I could not finish that. Please try again, or ask our staff."


class CarefulAgent:
    def __init__(self, client, request, functions, *, writes=(), dangerous=(), confirm=None, history=()):
        """`request` holds what every call of the model shares: the model, the system prompt and the tools."""
        self.client, self.request, self.functions = client, request, functions
        self.writes, self.dangerous, self.confirm = {*writes, *dangerous}, dangerous, confirm
        self.messages = list(history)
        self.attempted = set()

    def chat(self, text):
        self.messages.append({"role": "user", "content": text})
        for _ in range(MAX_STEPS):  # terminates
            reply = self.ask_model()
            if reply is None or reply.stop_reason != "tool_use":  # whole_arguments
                break
            results = [self.result_of(block) for block in reply.content if block.type == "tool_use"]
            self.messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},  # valid_requests: one result for each call
            ]
        finished = reply is not None and reply.stop_reason == "end_turn"  # complete_answer
        said = "".join(block.text for block in reply.content if block.type == "text") if finished else ""
        answer = said.strip() or SORRY
        self.messages.append({"role": "assistant", "content": answer})
        return answer

    def ask_model(self):
        if len(str(self.messages)) > HISTORY_CHARS:  # bounded_context
            return None
        try:
            reply = self.client.messages.create(max_tokens=1024, **self.request, messages=self.messages)
        except (anthropic.APIError, json.JSONDecodeError):  # no_crash
            return None
        # A gateway's HTML page comes back as a str, and a missing field as None.
        return reply if getattr(reply, "content", None) else None

    def result_of(self, call):
        result = {"type": "tool_result", "tool_use_id": call.id}
        try:
            output = json.dumps(self.run_tool(call.name, call.input), ensure_ascii=False)
        except TimeoutError:
            output, result["is_error"] = "Error: timed out", True
        except Exception as error:  # no_crash, errors_reported
            output, result["is_error"] = f"{type(error).__name__}: {error}", True
        if len(output) > RESULT_CHARS:  # bounded_context
            output = output[:RESULT_CHARS] + "… (cut)"
        return {**result, "content": output.encode(errors="replace").decode()}  # no_crash: half an emoji

    def run_tool(self, name, arguments):
        if name not in self.functions:
            raise LookupError(f"There is no tool {name}. Use one of: {', '.join(self.functions)}.")
        write = name, json.dumps(arguments, sort_keys=True)
        if name in self.writes and write in self.attempted:  # no_repeated_effect
            raise RuntimeError(
                "This was tried already and may have happened. Tell the user; don't repeat it."
            )
        if name in self.dangerous and not self.confirm(f"{name} {arguments}"):  # approved_effects
            raise PermissionError("The staff declined this. Tell the user; don't ask again.")
        self.attempted.add(write)
        pool = ThreadPoolExecutor(1)
        try:
            return pool.submit(self.functions[name], **arguments).result(TOOL_TIMEOUT_S)  # no_hang
        finally:
            pool.shutdown(wait=False)
