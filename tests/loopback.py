"""A provider on loopback that records what it is sent."""

import json
import threading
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


def default_reply(path, body):
    return 200, chunks() if body.get("stream") else completion()


class Server:
    """`reply(path, body)` gives a status, and an object or a list of stream events."""

    def __init__(self):
        self.bodies, self.raw, self.headers, self.paths = [], [], [], []
        self.reply = default_reply
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers["content-length"]))
                body = json.loads(raw)
                server.raw.append(raw)
                server.bodies.append(body)
                server.headers.append(self.headers)
                server.paths.append(self.path)
                status, reply = server.reply(self.path, body)
                streamed = isinstance(reply, list)
                payload = ("".join(map(_event, reply)) if streamed else json.dumps(reply)).encode()
                self.send_response(status)
                self.send_header("content-type", "text/event-stream" if streamed else "application/json")
                self.send_header("content-length", str(len(payload)))
                self.send_header("retry-after-ms", "1")
                self.end_headers()
                self.wfile.write(payload)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.root}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


def _event(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
