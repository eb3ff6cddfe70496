"""A stand-in for a museum's IIIF image server, which serves the demo's pictures on this machine.

It knows one kind of request, `/NAME/full/SIZE/0/default.jpg`, where SIZE is `max` or `!W,H`.
"""

import io
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from PIL import Image

PORT = 8002
IMAGES = {path.name: path for path in (Path(__file__).parent / "images").iterdir()}
REQUEST = re.compile(
    r"/(?P<name>[^/]+)/full/(max|!(?P<width>[1-9]\d*),(?P<height>[1-9]\d*))/0/default\.jpg"
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        request = REQUEST.fullmatch(unquote(self.path))
        if request is None or request["name"] not in IMAGES:
            self.send_error(404)
            return
        jpeg = io.BytesIO()
        with Image.open(IMAGES[request["name"]]) as picture:
            if request["width"]:
                picture.thumbnail((int(request["width"]), int(request["height"])))
            picture.save(jpeg, "JPEG", quality=90)
        self.send_response(200)
        self.send_header("Content-Type", "image/jpeg")
        self.end_headers()
        self.wfile.write(jpeg.getvalue())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", PORT), Handler) as server, suppress(KeyboardInterrupt):
        print(f"Serving the demo's pictures at http://127.0.0.1:{PORT}/ (Ctrl+C stops it)")
        server.serve_forever()
