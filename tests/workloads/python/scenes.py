"""scenes.py SCENE SECONDS [ARGUMENT]: burns for that long in all."""

import os
import sys

from oracle import burn, here, report

SECONDS = float(sys.argv[2])


class Worker:
    def __init__(self, seconds):
        self.step(seconds)

    def step(self, seconds):
        def größe_函数():
            burn(seconds / 2)

        größe_函数()
        max([1], key=lambda _: burn(seconds / 2))


def plain():
    for _ in range(50):
        Worker(SECONDS / 50)


def descend(depth):
    if depth == 0:
        burn(SECONDS)
    else:
        descend(depth - 1)


def deep():
    descend(900)


def callback():
    import ctypes

    library = ctypes.CDLL(sys.argv[3])

    def inner():
        burn(SECONDS)

    def outer():
        library.call_back(ctypes.CFUNCTYPE(None)(inner))

    library.call_back(ctypes.CFUNCTYPE(None)(outer))


def coroutines():
    import asyncio

    def numbers():
        for number in range(10):
            burn(SECONDS / 40)
            yield number

    def passed_on():
        yield from numbers()

    async def leaf():
        for _ in passed_on():
            await asyncio.sleep(0)
            burn(SECONDS / 40)

    async def left():
        await leaf()

    async def right():
        await leaf()

    async def both():
        await asyncio.gather(left(), right())

    asyncio.run(both())


def cancelled():
    def inner():
        try:
            yield
        finally:
            burn(SECONDS)

    def middle():
        yield from inner()

    def outer():
        yield from middle()

    generator = outer()
    next(generator)
    try:
        generator.throw(KeyError)
    except KeyError:
        pass


def make_and_call(name, file, blank_lines):
    source = f"def {name}():" + "\n" * blank_lines + f"\n burn({SECONDS / 100})"
    scope = {"burn": burn}
    exec(compile(source, f"<{file}>", "exec"), scope)
    scope.pop(name)()


def reused():
    """Each function is freed before the next is made, and differs from it in one way."""
    for _ in range(25):
        make_and_call("aa", "a", 0)
        make_and_call("bb", "a", 0)
        make_and_call("bb", "b", 0)
        make_and_call("bb", "b", 1)


def forked():
    for _ in range(4):
        if os.fork() == 0:
            burn(SECONDS / 4)
            report()
            os._exit(0)
        os.wait()


def once():
    burn(SECONDS)


def threads():
    import threading

    def left():
        burn(SECONDS / 2)

    def right():
        burn(SECONDS / 2)

    for work in (left, right):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()


def interpreters():
    module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    other = module.create()
    script = "import sys; sys.path.insert(0, %r); import oracle; oracle.burn(%f, %r); oracle.report()"
    module.run_string(other, script % (sys.path[0], SECONDS, here() + ";"))
    module.destroy(other)


def contended():
    """Two threads take turns at the GIL, while the main one waits for a lock."""
    import threading

    both = [threading.Thread(target=once) for _ in range(2)]
    for thread in both:
        thread.start()
    for thread in both:
        thread.join()


def hung():
    import threading

    lock = threading.Lock()

    def take_again():
        print("stuck at", here(), flush=True) or lock.acquire(timeout=SECONDS)

    with lock:
        thread = threading.Thread(target=take_again)
        thread.start()
        thread.join()


def compressing():
    import time
    import zlib

    data, end = os.urandom(1 << 20), time.thread_time() + SECONDS
    while time.thread_time() < end:
        zlib.compress(data)


globals()[sys.argv[1]]()
report()
