"""Starts a ComfyUI on the loopback address, queues jobs and reads their times from its history."""

import os
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from compile_kit.environment import FAST_VARIABLE
from compile_kit.system.processes import ProcessTree

from ..cases import FAST, SAGE, STOCK
from .workflows import Prompt

FLAGS = {STOCK: [], SAGE: ["--use-sage-attention"], FAST: []}
PATIENCE_SECONDS = 400


@dataclass(frozen=True)
class Done:
    """Times are of the clock. `is_compiled` is of all the job's samplers, whose seconds count the prompt's too."""

    sent: float
    began: float
    ended: float
    failed: bool
    is_compiled: bool
    sample_seconds: float
    decode_seconds: float
    bits: str


def seconds(jobs: list[Done]) -> float:
    if any(job.failed for job in jobs):
        raise RuntimeError("A job failed. The log has the error.")
    return jobs[-1].ended - jobs[0].began


class Server:
    def __init__(self, tree: ProcessTree, port: int) -> None:
        self._tree, self._address, self._http = tree, f"http://127.0.0.1:{port}", requests.Session()
        self._http.trust_env = False

    def run(self, prompts: Iterable[Prompt]) -> list[Done]:
        """All are queued at once."""
        sent = [(time.time(), self._queue(prompt)) for prompt in prompts]
        return [self._wait_for(name, at) for at, name in sent]

    def unload(self) -> None:
        self._http.post(f"{self._address}/unload", timeout=PATIENCE_SECONDS).raise_for_status()

    def preparing(self) -> dict[str, int]:
        return dict(self._get("preparing"))

    def rest(self) -> None:
        """Idle time, for as long as the launcher has a use for it."""
        self.until(lambda: not self.preparing())

    def until(self, answer: Callable[[], Any]) -> Any:
        deadline = time.time() + PATIENCE_SECONDS
        while self._tree.process.poll() is None and time.time() < deadline:
            with suppress(requests.ConnectionError):
                if found := answer():
                    return found
            time.sleep(0.1)
        raise RuntimeError("ComfyUI hangs or has ended. The log has its last words.")

    def _get(self, route: str) -> Any:
        return self._http.get(f"{self._address}/{route}", timeout=PATIENCE_SECONDS).json()

    def _queue(self, prompt: Prompt) -> str:
        answer = self._http.post(f"{self._address}/prompt", json={"prompt": prompt}, timeout=PATIENCE_SECONDS).json()
        if answer.get("node_errors") or "prompt_id" not in answer:
            raise RuntimeError(f"ComfyUI refused a workflow: {answer}")
        return str(answer["prompt_id"])

    def _wait_for(self, name: str, sent: float) -> Done:
        entry = self.until(lambda: self._get(f"history/{name}").get(name))
        stamps = [message["timestamp"] / 1000 for _, message in entry["status"]["messages"]]
        sampled, decoded = (entry["outputs"].get(node, {}) for node in ("sampled", "decoded"))
        states = {run["state"] for run in sampled.get("runs", [])}
        decode, bits = (decoded["at"][0] - sampled["at"][0], decoded["bits"][0]) if decoded else (0.0, "")
        failed = entry["status"]["status_str"] != "success"
        sample = sampled["at"][0] - stamps[0] if sampled else 0.0
        return Done(sent, stamps[0], stamps[-1], failed, states == {"compiled"}, sample, decode, bits)


@contextmanager
def serving(comfyui: Path, base: Path, side: str, log: Path, keeps_cache: bool = False) -> Iterator[Server]:
    cache = base / "cache"
    if not keeps_cache:
        shutil.rmtree(cache, ignore_errors=True)
    (base / "custom_nodes").mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("nodes.py"), base / "custom_nodes" / "benchmark.py")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    flags = ["--base-directory", base, "--front-end-root", base, "--port", port, "--disable-api-nodes"]
    flags += ["--database-url", "sqlite:///:memory:", *FLAGS[side]]
    settings = {FAST_VARIABLE: str(int(side == FAST)), "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    settings |= {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", f"{__package__}.serve", comfyui / "main.py", *flags]
    with ProcessTree(list(map(str, command)), log, env=os.environ | settings) as tree:
        server = Server(tree, port)
        server.rest()
        yield server
