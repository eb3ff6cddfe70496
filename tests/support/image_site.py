"""A loopback HTTP server that returns scripted responses and records the requests."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NOT_FOUND = (404, {}, b"")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers))
        answers = site.answers.get(self.path) or [site.otherwise(self.path, self.headers)]
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        code, headers, body = answer() if callable(answer) else answer
        self.send_response_only(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_CONNECT = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_image_site(name="127.0.0.1", tls=None):
    """Yield a server whose `answers` maps a path to its responses. The last one repeats.

    Any other path gets `otherwise(path, headers)`. A response is (status, headers, body).
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
        site.answers, site.requests = {}, []
        site.otherwise = lambda path, headers: NOT_FOUND
        site.host = f"{name}:{site.server_port}"
        site.url = f"{'https' if tls else 'http'}://{site.host}"
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
