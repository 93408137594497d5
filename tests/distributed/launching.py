"""Starts the processes of a job, which listen and connect on 127.0.0.1 alone."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

LOOPBACK = "127.0.0.1"


def launch(arguments, environments, logs):
    """Each process's exit status. Its output is in its log."""
    shared = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "distributed.scenarios", *map(str, arguments)]
    with ExitStack() as stack:
        processes = []
        for environment, log in zip(environments, logs, strict=True):
            file = stack.enter_context(log.open("w"))
            options = {"cwd": Path(__file__).parents[1], "stdout": file, "stderr": file}
            processes.append(subprocess.Popen(command, env=shared | environment, **options))
            stack.callback(processes[-1].wait)
            stack.callback(processes[-1].kill)
        return [process.wait(600) for process in processes]


def launch_pair(backend, arguments, logs):
    with socket.create_server((LOOPBACK, 0)) as listener:
        port = listener.getsockname()[1]
        if backend == "pyg":
            from torch.distributed import TCPStore

            # As torchrun does, but its store would listen on every address.
            _store = TCPStore(LOOPBACK, port, is_master=True, master_listen_fd=os.dup(listener.fileno()))
            meeting = {
                "MASTER_ADDR": LOOPBACK,
                "MASTER_PORT": str(port),
                "TORCHELASTIC_USE_AGENT_STORE": "True",
            }
            meeting["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)
        else:
            names = ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS")
            meeting = dict.fromkeys(names, f"{LOOPBACK}:{port}")
    return launch(arguments, [meeting | {"WORLD_SIZE": "2", "RANK": str(rank)} for rank in (0, 1)], logs)


def keep_jax_on_loopback():
    """Its Gloo would listen on the address of the machine's name, and JAX has no setting for that."""
    from functools import partial

    from jax._src.lib import _jax

    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname=LOOPBACK)
