"""What 100 scheduled pipelines cost in one server while they wait, and how long a save holds up the others."""

import http.client
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import STREAMPROC, cpu_seconds, machine

PIPELINES = 100
SECONDS = 30
PIPELINE = """
input:
  label: rollup_{number}
  scheduled:
    cron: "0 0 1 1 *"
    catch_up: all
    input:
      query:
        sql: SELECT service, count(*) AS errors FROM logs WHERE level = 'error' GROUP BY service
pipeline:
  processors:
    - mutation: root.severity = if this.errors > {number} {{ "page" }} else {{ "ticket" }}
output:
  stream:
    name: errors_{number}
"""


def peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def seconds_to_answer(address: str, token: str, method: str, path: str, body: str = "") -> float:
    began, connection = time.perf_counter(), http.client.HTTPConnection(address)
    connection.request(method, path, body, {"Authorization": f"Bearer {token}"})
    if (response := connection.getresponse()).status != 200:
        sys.exit(f"{method} {path}: {response.read().decode()}")
    response.read()
    connection.close()
    return time.perf_counter() - began


def longest_ping_during_save(address: str, token: str, processors: int) -> tuple[float, float]:
    steps = "".join(
        f"    - mutation: root.n{n} = this.errors * {n} + this.service.length()\n" for n in range(processors)
    )
    config = PIPELINE.format(number=0).replace("output:", f"{steps}output:")
    with ThreadPoolExecutor(1) as pool:
        save, longest = pool.submit(seconds_to_answer, address, token, "PUT", "/streams/p0", config), 0.0
        while not save.done():
            longest = max(longest, seconds_to_answer(address, token, "GET", "/ping"))
    return save.result(), longest


def measure_server(folder: Path) -> None:
    began = time.perf_counter()
    command = [*STREAMPROC, "serve", ".", "--address", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            ((address, token),) = re.findall(r"//(\S+)/#token=(\S+)", server.stderr.readline())
            seconds_to_answer(address, token, "GET", "/streams")
            started = time.perf_counter() - began
            time.sleep(3)
            seconds_to_answer(address, token, "GET", "/ready")
            before = cpu_seconds(server.pid)
            time.sleep(SECONDS)
            share = (cpu_seconds(server.pid) - before) / SECONDS
            listing = min(seconds_to_answer(address, token, "GET", "/streams") for _ in range(5))
            print(f"\n### {PIPELINES} idle scheduled pipelines\n\n| | |\n|---|--:|")
            print(f"| Peak memory | {peak_mb(server.pid):.0f} MB |\n| CPU over {SECONDS} s | {share:.2%} of a core |")
            print(f"| Start | {started:.1f} s |\n| `GET /streams` | {listing * 1000:.0f} ms |")
            save, ping = longest_ping_during_save(address, token, 500)
            print(f"| Saving 500 mappings | {save:.2f} s |\n| Slowest `/ping` meanwhile | {ping * 1000:.0f} ms |")
        finally:
            server.terminate()


if __name__ == "__main__":
    print(machine())
    with TemporaryDirectory() as temporary:
        for number in range(PIPELINES):
            Path(temporary, f"p{number}.yaml").write_text(PIPELINE.format(number=number))
        measure_server(Path(temporary))
