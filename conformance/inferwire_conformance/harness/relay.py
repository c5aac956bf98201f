"""A fake runtime executable that relays its standard input and output to the harness's port.

It is run as a script, and imports only the standard library so that it starts quickly.
"""

import contextlib
import os
import socket
import sys
import threading


def main(port: int) -> None:
    link = socket.create_connection(("127.0.0.1", port))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def copy_stdin_to_link() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(sys.stdin.fileno(), 1 << 18):
                link.sendall(data)
            link.shutdown(socket.SHUT_WR)

    threading.Thread(target=copy_stdin_to_link, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := link.recv(1 << 18):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(int(sys.argv[1]))
