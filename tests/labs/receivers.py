"""A webhook and a mail server on loopback, which keep what they are sent."""

import email
import email.policy
import json
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "s3cr3t-t0ken"


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, status = self.server, self.server.status
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.attempts.append(body)
        server.may_answer.wait()
        if status < 300:
            server.received.append(body)
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


class _MailHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 lab\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                content = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.received.append(email.message_from_bytes(content, policy=email.policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def _running(server):
    server.received, server.daemon_threads, server.port = [], True, server.server_address[1]
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def webhook():
    """It answers with `status`, and only while `may_answer` is set."""
    with _running(ThreadingHTTPServer(("127.0.0.1", 0), _WebhookHandler)) as server:
        server.attempts, server.status, server.may_answer = [], 200, threading.Event()
        server.address, server.url = f"http://127.0.0.1:{server.port}", f"json://127.0.0.1:{server.port}/{SECRET}"
        server.may_answer.set()
        try:
            yield server
        finally:
            server.may_answer.set()


def mail_server():
    return _running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), _MailHandler))
