"""scenes.py SCENE [ARGUMENT...]: Python frames of many shapes, on the simulated libcuda.

A scene prints, as a line of JSON, the frames that Python itself reports.
"""

import asyncio
import ctypes
import json
import os
import sys
import threading
import time

cuda = ctypes.CDLL("libcuda.so.1")
context, module, kernel = (ctypes.c_void_p() for _ in range(3))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuModuleLoadData(ctypes.byref(module), b"image")
cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"kernel")
LAUNCH = kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None

never = threading.Lock()
never.acquire()


def frames_from(frame):
    found = []
    while frame:
        code = frame.f_code
        found.append([getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return found


def report(value):
    print(json.dumps(value), flush=True)


# --- Each of these calls `last` under frames of some shape. ---


def recursion(last, depth=30):
    return recursion(last, depth - 1) if depth else last()


class Model:
    def __init__(self, last):
        self.last = last
        _ = self.output

    @property
    def output(self):
        return sorted(
            [1, 2][:1],
            key=lambda _: [self.last() for _ in range(1)],
        )


def generator(last):
    def inner():
        yield 1
        yield last()

    def outer():
        yield from inner()

    return list(outer())


def coroutine(last):
    async def handle():
        await asyncio.sleep(0)
        last()

    async def serve():
        await handle()

    asyncio.run(serve())


def handler(last):
    try:
        raise KeyError
    except KeyError:
        with open(os.devnull):
            last()


def hot(last):
    """By then Python has specialised the bytecode."""
    for turn in range(2000):
        recursion(last if turn == 1999 else int, 2)


def compiled(last, name="f", file="<made>", lines=0, blank_lines=0):
    scope = {}
    body = "".join(f"    x = {number}\n" + "\n" * (number % 300) for number in range(lines))
    body += "\n" * blank_lines
    exec(compile(f"def {name}(last):\n{body}    last()\n", file, "exec"), scope)
    scope.pop(name)(last)


def far_down(last):
    compiled(last, lines=700)


def wide_names(last):
    compiled(lambda: compiled(last, "\u6a21\u578b", "/\U0001f600/\udcff.py"), "caf\xe9", "/\xe9.py")


SHAPES = [recursion, Model, generator, coroutine, handler, hot, far_down, wide_names]


def past_limits(last):
    recursion(lambda: compiled(last, "n" * 999, "/" + "\u6a21" * 999 + "/a\tb\n\x1b.py"), 400)


# --- The scenes. ---


def stand_still(shapes):
    arrived = threading.Semaphore(0)

    def block():
        arrived.release(), never.acquire()

    started = [threading.Thread(target=shape, args=[block], daemon=True) for shape in shapes]
    for thread in started:
        thread.start()
        arrived.acquire()

    def describe():
        frames = sys._current_frames()
        if any(frames[thread.ident].f_code is not block.__code__ for thread in started):
            return time.sleep(0.01) or describe()
        return {thread.native_id: frames_from(frames[thread.ident]) for thread in started}

    others = describe()
    report({os.getpid(): frames_from(sys._getframe()), **others}), os.read(0, 1)


def threads():
    stand_still(SHAPES)


def limits():
    stand_still([past_limits])


def crowd(count):
    """Each thread has frames that no other has, and that do not compress."""

    def alone(last):
        compiled(last, "f" + os.urandom(60).hex(), os.urandom(150).hex())

    stand_still([alone] * int(count))


def calls():
    """Waits, and launches, twice under each shape and under code that is made and freed."""
    expected = []

    def wait():
        expected.append(frames_from(sys._getframe())), cuda.cuCtxSynchronize()
        expected.append(frames_from(sys._getframe())), cuda.cuLaunchKernel(*LAUNCH)

    for shape in SHAPES * 2:
        shape(wait)
    for number in range(20):
        compiled(wait, file=f"<made {number:02}>")
    # Each of these may get the addresses of the one before, which differs in one thing only.
    for number in range(10):
        compiled(wait, file=f"/app/{number}/same_ending.py")
    for number in range(10):
        compiled(wait, blank_lines=number)
    report(expected)


def sites(count):
    """More distinct stacks than a small catalog has room for."""
    for number in list(range(int(count))) * 2:
        compiled(lambda: cuda.cuLaunchKernel(*LAUNCH), f"site{number}", f"/{'x' * 200}/{number}.py")


def workers(count, pause_s):
    """Threads 30 frames deep that wake at that interval, each on a path of its own for a start."""

    def work():
        while True:
            time.sleep(float(pause_s))

    for number in range(int(count) - 1):
        arguments = lambda: recursion(work, 24), f"worker{number % 10}"
        threading.Thread(target=compiled, args=arguments, daemon=True).start()
    report("ready")
    work()


def timed(repeater, call, depth, count):
    repeat = ctypes.CDLL(repeater).repeat

    def loop():
        start_ns = time.thread_time_ns()
        repeat(ctypes.c_long(int(count)), kernel if call == "launch" else None)
        report({"ns": (time.thread_time_ns() - start_ns) / int(count)})

    recursion(loop, int(depth) - 4)


globals()[sys.argv[1]](*sys.argv[2:])
