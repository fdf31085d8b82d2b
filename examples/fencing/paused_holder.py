"""Shows why a lock needs a fencing token: a process is paused past its lease during a deposit.

Run it beside a sidecar that has a DistributedLock named orders, with SLUICE_URL set.
"""

import json
import multiprocessing
import os
import signal
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import Request, urlopen

API = os.environ["SLUICE_URL"] + "/v1"


@contextmanager
def hold_lock(key: str) -> Iterator[int]:
    request_body = json.dumps({"key": key, "wait": "1m"}).encode()
    lease = json.load(urlopen(f"{API}/locks/orders/acquire", request_body))
    try:
        yield lease["token"]
    finally:
        with suppress(HTTPError):  # 410: the lease has expired
            urlopen(Request(f"{API}/leases/{lease['lease']}", method="DELETE"))


def try_deposit(database: sqlite3.Connection, is_fenced: bool, should_pause: bool) -> bool:
    with hold_lock("account") as token:
        # With a constant token, the same statements check nothing.
        token = token if is_fenced else 0
        # The read stores the token too. Otherwise a stale write could precede the write below.
        read_statement = "UPDATE account SET token = :token WHERE token <= :token RETURNING balance"
        rows = database.execute(read_statement, {"token": token}).fetchall()
        if not rows:
            return False
        if should_pause:
            os.kill(os.getpid(), signal.SIGSTOP)
        write_statement = "UPDATE account SET balance = :balance WHERE token = :token"
        parameters = {"balance": rows[0][0] + 1, "token": token}
        return database.execute(write_statement, parameters).rowcount == 1


def retry_deposit(path: str, is_fenced: bool, should_pause: bool) -> None:
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        while not try_deposit(database, is_fenced, should_pause):
            should_pause = False


def run_four_deposits(is_fenced: bool) -> int:
    with tempfile.NamedTemporaryFile() as file, closing(sqlite3.connect(file.name)) as database:
        database.executescript("CREATE TABLE account AS SELECT 0 AS balance, 0 AS token")
        paused_process = multiprocessing.get_context("spawn").Process(
            target=retry_deposit, args=(file.name, is_fenced, True)
        )
        paused_process.start()
        assert paused_process.pid is not None
        os.waitpid(paused_process.pid, os.WUNTRACED)
        for _ in range(3):
            retry_deposit(file.name, is_fenced, should_pause=False)
        os.kill(paused_process.pid, signal.SIGCONT)
        paused_process.join()
        assert paused_process.exitcode == 0
        return int(database.execute("SELECT balance FROM account").fetchone()[0])


if __name__ == "__main__":
    for name, is_fenced in (("without", False), ("with", True)):
        balance = run_four_deposits(is_fenced)
        print(f"{name} the check: 4 deposits were confirmed, and the balance is {balance}")
