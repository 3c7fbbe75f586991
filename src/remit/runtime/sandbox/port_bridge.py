"""A program of its own, for inside a sandbox: `port_bridge SOCKET PORT COMMAND...`.

The sandbox has no network, and clients want a URL. This joins a port on its loopback to Remit's socket, and
becomes the command. It can import only the standard library.
"""

import contextlib
import os
import signal
import socket
import sys
import threading


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _join(client: socket.socket, name: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as remit, contextlib.suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        remit.connect(name)
        threading.Thread(target=_copy, args=(client, remit)).start()
        _copy(remit, client)


def main(path: str, port: str, *command: str) -> None:
    listener = socket.create_server(("127.0.0.1", int(port)))
    if child := os.fork():
        os.waitpid(child, 0)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
        os.execv("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *command])
    if os.fork():  # twice, so that the command has no child that it didn't start
        os._exit(0)
    os.closerange(0, 3)
    folder, _, name = path.rpartition("/")
    os.chdir(folder)  # a socket's whole path may be too long to connect to
    while True:
        threading.Thread(target=_join, args=(listener.accept()[0], name)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
