"""A model on loopback, in OpenAI's chat protocol. It follows the plan in the last prompt, so it keeps no place."""

import json
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

KEY = "sk-throwaway-0123456789"
GATEWAY_KEY = "gateway-throwaway-98765"
GATEWAY = {"X-Gateway-Token": f"Bearer {GATEWAY_KEY}"}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}


def call(tool, **arguments):
    return {"name": tool, "arguments": json.dumps(arguments)}


def plan(*turns, answer=None):
    """A prompt. A turn is a call or a list of parallel ones.

    After them the model gives `answer`, a text or a structured one, or else all that its tools said as a JSON list.
    """
    return json.dumps({"turns": [turn if isinstance(turn, list) else [turn] for turn in turns], "answer": answer})


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def reply_to(request, plans):
    """The text and the tool calls of the next turn."""
    messages = request["messages"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    prompt, since = text_of(messages[start]), messages[start:]
    wanted = json.loads(plans.get(prompt, prompt))
    turn, answer = sum(message["role"] == "assistant" for message in since), wanted["answer"]
    if turn < len(wanted["turns"]):
        return None, wanted["turns"][turn]
    if answer is None:
        return json.dumps([text_of(message) for message in since if message["role"] == "tool"]), []
    if isinstance(answer, str):
        return answer, []
    for tool in request.get("tools", []):
        if tool["function"]["parameters"].get("properties", {}).keys() == answer.keys():
            return None, [call(tool["function"]["name"], **answer)]
    return json.dumps(answer), []


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        with suppress(ConnectionError):
            if status := self.server.errors.get(len(self.server.requests)):
                quoted = self.headers.get("X-Gateway-Token", self.headers["Authorization"]).removeprefix("Bearer ")
                return self.send_json(status, {"error": {"message": f"Not today, with the key {quoted}."}})
            text, calls = reply_to(request, self.server.plans)
            # Every conversation uses the same ids. OpenAI's runner itself refuses one twice in a conversation.
            first = sum(len(message.get("tool_calls") or ()) for message in request["messages"])
            calls = [{"id": f"call_{n}", "type": "function", "function": each} for n, each in enumerate(calls, first)]
            head = {"id": f"reply-{len(self.server.requests)}", "created": 1, "model": request["model"]}
            end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
            if request.get("stream"):
                return self.send_stream(request, head, text, calls, end)
            message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
            body = {"object": "chat.completion", "choices": [end | {"message": message}], "usage": USAGE}
            return self.send_json(200, head | body)

    def send_stream(self, request, head, text, calls, end):
        def send(choices, **more):
            chunk = head | {"object": "chat.completion.chunk", "choices": choices} | more
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

        self.begin(200, "text/event-stream")
        send([{"index": 0, "delta": {"role": "assistant"}}])
        if text:
            send([{"index": 0, "delta": {"content": text[: len(text) // 2]}}])
            self.server.midway()
            send([{"index": 0, "delta": {"content": text[len(text) // 2 :]}}])
        for index, each in enumerate(calls):
            send([{"index": 0, "delta": {"tool_calls": [each | {"index": index}]}}])
        send([end | {"delta": {}}])
        if (request.get("stream_options") or {}).get("include_usage"):
            send([], usage=USAGE)
        self.wfile.write(b"data: [DONE]\n\n")

    def send_json(self, status, body):
        self.begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """`requests` has what came. `errors` maps a request's number, from 1, to a status. `midway` runs inside a text.

    `plans` has the plan for each prompt that is in plain words.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.errors, server.plans, server.midway = [], {}, {}, lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
