"""`http_server`, filter and reshape, `drop`: against Bento and a bare aiohttp handler. Needs wrk, and Linux."""

import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import BENTO, FEWER_COLLECTIONS, ONE_CORE, Config, bento, job, streamproc
from benchmarks.harness import Command, cpu_seconds, free_port, machine, usage_of, wait_for_port
from benchmarks.orders import RESHAPE, write_orders

CONNECTIONS, SECONDS, ROUNDS = 64, 2, 3

BARE = """
import sys
from aiohttp import web

async def handle(request):
    await request.read()
    return web.Response()

app = web.Application()
app.router.add_post("/post", handle)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
"""

SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = io.open("order.json"):read("*l")

function done(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration, latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout)
end
"""


@dataclass(frozen=True)
class Service:
    per_second: float
    per_cpu_second: float
    p99_ms: float
    peak_mb: float


def serve(command: Callable[[int], Command], folder: Path) -> Service:
    port = free_port()
    wrk = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "-s", "post.lua", f"http://127.0.0.1:{port}/post"]
    with subprocess.Popen(command(port), cwd=folder) as server:
        try:
            wait_for_port(server, port)
            before = cpu_seconds(server.pid)
            requests, micros, p99, errors = map(int, subprocess.check_output(wrk, cwd=folder).split()[-4:])
            cpu = cpu_seconds(server.pid) - before
        finally:
            server.terminate()
        peak_mb = usage_of(server, 0).peak_mb
    if errors:
        raise SystemExit(f"{errors} requests to {server.args!r} failed")
    return Service(requests / micros * 1e6, requests / cpu, p99 / 1000, peak_mb)


def config(port: int) -> Config:
    return job({"http_server": {"address": f"127.0.0.1:{port}"}}, [{"mapping": RESHAPE}], {"drop": {}})


def compare(folder: Path) -> None:
    # Two orders, of which the mapping keeps the second.
    write_orders(folder / "orders.jsonl", 2)
    (folder / "order.json").write_bytes((folder / "orders.jsonl").read_bytes().splitlines()[1])
    (folder / "post.lua").write_text(SCRIPT)
    servers: dict[str, Callable[[int], Command]] = {
        "streamproc": lambda port: streamproc(folder, config(port)),
        "Bare aiohttp handler": lambda port: [sys.executable, "-c", BARE, str(port)],
    }
    if BENTO:
        servers["Bento"] = lambda port: bento(folder, config(port), FEWER_COLLECTIONS)
        servers["Bento, one core"] = lambda port: bento(folder, config(port), FEWER_COLLECTIONS, ONE_CORE)
    rounds = [{name: astuple(serve(command, folder)) for name, command in servers.items()} for _ in range(ROUNDS)]
    medians = {
        name: Service(*map(statistics.median, zip(*(each[name] for each in rounds), strict=True))) for name in servers
    }
    ours = medians["streamproc"]
    print(f"\n### HTTP, {CONNECTIONS} connections\n")
    print("| | Requests a second | a CPU second | p99 ms | Peak MB | streamproc's speed, by wall | by CPU |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, its in medians.items():
        rates = f"{its.per_second:,.0f} | {its.per_cpu_second:,.0f}"
        ratios = f"{ours.per_second / its.per_second:.2f} | {ours.per_cpu_second / its.per_cpu_second:.2f}"
        print(f"| {name} | {rates} | {its.p99_ms:.1f} | {its.peak_mb:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    print(machine())
    if shutil.which("wrk"):
        with TemporaryDirectory() as temporary:
            compare(Path(temporary))
    else:
        print("Skipped: the HTTP benchmark needs wrk.")
