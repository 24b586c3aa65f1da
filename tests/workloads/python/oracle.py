"""Spins, and tells from Python's own frames where it did."""

import os
import sys
import time

_seconds = {}


def _stack(frame):
    """From the root, as `name@file:line` with `;` between."""
    frames = []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append(f"{name}@{code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    return ";".join(reversed(frames))


def burn(seconds, outer=""):
    """`outer` holds the thread's frames in another interpreter."""
    stack = outer + _stack(sys._getframe(1))
    _seconds[stack] = _seconds.get(stack, 0) + seconds
    # The clock also runs while a hypervisor holds the CPU back, so a lap counts for 2 ms at most.
    last = time.thread_time()
    while (seconds := seconds - min(-last + (last := time.thread_time()), 0.002)) > 0: sum(range(200))  # noqa: E701 # fmt: skip


def here():
    return _stack(sys._getframe(1))


def report():
    """Each line is one write, since processes share the file."""
    for stack, seconds in _seconds.items():
        os.write(1, f"burned {seconds} {stack}\n".encode())
    _seconds.clear()
