"""Starts two processes that meet on loopback."""

import os
import socket
import subprocess
import sys

from tests.samples import ROOT


def run_pair(arguments_of, **environment):
    """Runs Python with ``arguments_of(port, process)``. Returns both statuses and both outputs."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {
        "cwd": ROOT,
        "env": os.environ | environment,
        "stdout": subprocess.PIPE,
        "text": True,
    }
    commands = [[sys.executable, *map(str, arguments_of(port, i))] for i in range(2)]
    pair = [subprocess.Popen(command, **options) for command in commands]
    try:
        outputs = [process.communicate(timeout=500)[0] for process in pair]
    finally:
        for process in pair:
            process.kill()
    return [process.returncode for process in pair], outputs
