"""A provider on loopback that records what it is sent."""

import base64
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 12}


def completion(message=None, usage=USAGE):
    message = {"role": "assistant", **(message or {"content": '{"time": "18:45"}'})}
    finish = "tool_calls" if message.get("tool_calls") else "stop"
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": choices, "usage": usage}


def chunks():
    base = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    deltas = [({"role": "assistant", "content": "18"}, None), ({"content": ":45"}, "stop")]
    return [{**base, "choices": [{"index": 0, "delta": delta, "finish_reason": end}]} for delta, end in deltas]


class _Listener(ThreadingHTTPServer):
    request_queue_size = 128


class Server:
    """`reply(path, body)` gives a status, and an object or an iterable of stream events or bytes, and maybe a type."""

    def __init__(self):
        self.forget()
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers.get("content-length", 0)))
                body = json.loads(raw) if raw.startswith(b"{") else {}
                server.raw.append(raw)
                server.bodies.append(body)
                server.headers.append(self.headers)
                server.paths.append(self.path)
                status, reply, *kind = server.reply(self.path, body)
                streamed = not isinstance(reply, dict)
                self.send_response(status)
                self.send_header("content-type", [*kind, "text/event-stream" if streamed else "application/json"][0])
                self.send_header("retry-after-ms", "1")
                self.end_headers()
                try:
                    for piece in map(_event, reply) if streamed else [json.dumps(reply)]:
                        self.wfile.write(piece if isinstance(piece, bytes) else piece.encode())
                except OSError:
                    server.hung_up.set()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._http = _Listener(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.root}/v1"

    def forget(self):
        self.bodies, self.raw, self.headers, self.paths = [], [], [], []
        self.reply, self.hung_up = default_reply, threading.Event()

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


def _event(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def frame(event):
    pairs = ((":event-type", "chunk"), (":message-type", "event"))
    head = b"".join(bytes([len(k)]) + k.encode() + b"\x07" + len(v).to_bytes(2) + v.encode() for k, v in pairs)
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    sizes = (16 + len(head) + len(payload)).to_bytes(4) + len(head).to_bytes(4)
    most = sizes + zlib.crc32(sizes).to_bytes(4) + head + payload
    return most + zlib.crc32(most).to_bytes(4)


def response(output=None):
    text = {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": '{"time": "18:45"}', "annotations": []}],
    }
    usage = {
        "input_tokens": 10,
        "output_tokens": 2,
        "total_tokens": 12,
        "input_tokens_details": {"cached_tokens": 4},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": output or [text],
        "usage": usage,
    }


def response_events():
    created = {"type": "response.created", "response": {**response(), "output": [], "usage": None}}
    added = {"type": "response.output_item.added", "output_index": 0, "item": response()["output"][0]}
    return [created, added, {"type": "response.completed", "response": response()}]


def message():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 3, "output_tokens": 2}
    return {
        "id": "m",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [{"type": "text", "text": '{"time": "18:45"}'}],
        "stop_reason": "end_turn",
        "usage": usage,
    }


def message_events():
    opening = {**message(), "content": [], "usage": {**message()["usage"], "output_tokens": 1}}
    return [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "18:45"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]


def generated(part, is_last=True):
    candidate = {"content": {"role": "model", "parts": [part]}, **({"finishReason": "STOP"} if is_last else {})}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 1, "thoughtsTokenCount": int(is_last)}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}


def default_reply(path, body):
    """Every reply bills 10 tokens in and 2 out."""
    if ":streamGenerateContent" in path:
        return 200, [generated({"text": "18"}, is_last=False), generated({"text": ":45"})]
    if ":generateContent" in path:
        return 200, generated({"text": "18:45"})
    if "/responses" in path:
        return 200, response_events() if body.get("stream") else response()
    if "/messages" in path:
        return 200, message_events() if body.get("stream") else message()
    asked = (body.get("stream_options") or {}).get("include_usage")
    return 200, chunks() + [{**chunks()[0], "choices": [], "usage": USAGE}] * bool(asked) if body.get(
        "stream"
    ) else completion()
