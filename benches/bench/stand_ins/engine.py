"""An HTTP server that becomes ready on cue: `engine FOLDER PORT refused|503`."""

import signal
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

from bench.stand_ins.cue import CUE, Cue
from bench.web import LOOPBACK


class Health(BaseHTTPRequestHandler):
    status = 503

    def do_GET(self) -> None:
        self.send_response(self.status)
        self.send_header("Content-Length", "0")
        self.end_headers()


def main(folder: str, port: str, until_ready: str) -> None:
    # Threads inherit the mask, and the cue would kill the process if it went to the server's.
    signal.pthread_sigmask(signal.SIG_BLOCK, [CUE])
    server = HTTPServer((LOOPBACK, int(port)), Health, bind_and_activate=False)
    # A socket that is bound and not listening refuses connections.
    server.server_bind()

    def listen() -> None:
        server.server_activate()
        Thread(target=server.serve_forever, daemon=True).start()

    if until_ready == "503":
        listen()
    Cue(Path(folder)).receive()
    Health.status = 200
    if until_ready == "refused":
        listen()
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
