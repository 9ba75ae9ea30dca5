"""Runs the Python program on stdin, and ends it if it looks up or contacts any other address.

Usage: confined.py PORT, where PORT is the one port of 127.0.0.1 that the program may use.
"""

import os
import sys

ALLOWED = ("127.0.0.1", int(sys.argv[1]))


def watch(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        address = args[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        address = tuple(part.decode() if isinstance(part, bytes) else part for part in args[:2])
    else:
        return
    if address not in (None, ALLOWED):
        print(f"{event} to {address}", file=sys.stderr, flush=True)
        os._exit(1)  # Telemetry would catch an exception.


sys.addaudithook(watch)
exec(compile(sys.stdin.read(), "<program>", "exec"), {"__name__": "__main__"})
