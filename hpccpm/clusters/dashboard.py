"""Telling the user how to reach the dashboard."""

import getpass
import os
import socket
from dataclasses import dataclass


@dataclass(frozen=True)
class Dashboard:
    url: str
    ssh: str
    """Run on the user's own computer, this makes `tunnelled_url` work there."""
    tunnelled_url: str

    @classmethod
    def at(cls, host: str, port: int, token: str) -> "Dashboard":
        here = socket.gethostname()
        login = os.environ.get("SLURM_SUBMIT_HOST", here)
        host = here if host == "0.0.0.0" else host
        hop = "" if login == here or not host.startswith("127.") else f"-J {getpass.getuser()}@{login} "
        ssh = f"ssh -N -L {port}:{host}:{port} {hop}{getpass.getuser()}@{here if hop else login}"
        return cls(
            f"http://{host}:{port}/status?token={token}", ssh, f"http://localhost:{port}/status?token={token}"
        )

    def __str__(self) -> str:
        return (
            f"Dashboard: {self.url}\n"
            f"  From another computer: {self.ssh}\n"
            f"  and then open {self.tunnelled_url}"
        )
