"""One process for each stack, on a CPU.

A step is hundreds of small operations, so a second thread within a stack gains about a tenth,
whereas a second stack beside it gains most of a core. Forking, as PyTorch's DataLoader does, costs
no imports and no copy of the data.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Protocol

import torch

MAX_WORKERS = 16

Send = Callable[[Any], None]
Job = Callable[[Send], None]


class Process(Protocol):
    @property
    def exitcode(self) -> int | None: ...

    def kill(self) -> None: ...

    def join(self) -> None: ...


def available_workers(device: torch.device) -> int:
    """Follows `torch.set_num_threads` and OMP_NUM_THREADS. Where forking is unsafe, it is one."""
    # With a GPU present, autograd keeps threads that a fork would lose.
    has_gpu = device.type != "cpu" or torch.cuda.is_available()
    if has_gpu or sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return min(torch.get_num_threads(), MAX_WORKERS)


def run_jobs(jobs: Sequence[Job], workers: int, receive: Send) -> None:
    """Start the jobs in order. Whatever they send is handed to `receive` in this process."""
    if workers == 1 or len(jobs) == 1:
        for job in jobs:
            job(receive)
        return
    supervise([partial(_fork, job) for job in jobs], workers, receive)


def supervise(
    starts: Sequence[Callable[[], tuple[Connection, Process]]], workers: int, receive: Send
) -> None:
    """Start processes that `serve` a job, `workers` at a time. When one fails, all are ended."""
    waiting = list(starts)
    running: dict[Any, Process] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pipe, process = waiting.pop(0)()
                running[pipe] = process
            for pipe in wait(list(running)):  # type: ignore[assignment]
                try:
                    message = pickle.loads(pipe.recv_bytes())
                except EOFError:
                    _finish(running.pop(pipe))
                    continue
                if isinstance(message, BaseException):
                    raise message
                receive(message)
    finally:
        for process in running.values():
            process.kill()
            process.join()


def _fork(job: Job) -> tuple[Connection, BaseProcess]:
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_work, args=(job, reader, writer), daemon=True)
    with writer, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        process.start()
    return reader, process


def _work(job: Job, reader: Connection, writer: Connection) -> None:
    reader.close()
    serve(job, writer)


def serve(job: Job, writer: Connection) -> None:
    """The whole life of a supervised process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    parent = os.getppid()

    def send(message: object) -> None:
        try:
            if os.getppid() != parent:
                raise BrokenPipeError
            writer.send_bytes(pickle.dumps(message))
        except BrokenPipeError:
            os._exit(1)  # The run was killed, and its folder may soon be another's.

    try:
        job(send)
    except (Exception, KeyboardInterrupt) as error:
        error.add_note(traceback.format_exc())
        send(error)
    # The exit hooks that the fork copied, such as those of joblib's pool, are the parent's to run.
    os._exit(0)


def _finish(process: Process) -> None:
    process.join()
    if process.exitcode:
        raise RuntimeError(f"A training process ended with code {process.exitcode}. Out of memory?")
