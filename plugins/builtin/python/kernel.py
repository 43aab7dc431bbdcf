"""Runs cells for ohfw, with IPython if it can be imported.

Descriptor 3 brings each cell as a JSON string on a line. Descriptor 4 takes
events as JSON lines: "ready" once, and for each cell "started", any number of
"image", and "finished". A cell's output ends with the text of OHFW_MARK.
The kernel exits when descriptor 3 ends.
"""

from __future__ import annotations

import sys

# A file in the workspace must not stand in for a module of the standard library.
sys.path[:] = [entry for entry in sys.path if entry]

import ast
import base64
import contextlib
import gc
import importlib
import importlib.machinery
import io
import json
import linecache
import os
import signal
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Sequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TextIO

MAX_IMAGE_BYTES = 6 << 20
MAX_FIGURE_PIXELS = 2000
IMAGE_TYPES = ("image/png", "image/jpeg")
CO_COROUTINE = 0x80


def private(descriptor: int) -> int:
    """Moves a descriptor to one that commands do not inherit."""
    moved = os.dup(descriptor)
    os.close(descriptor)
    return moved


PID = os.getpid()
MARK = os.environ.pop("OHFW_MARK").encode()
OUTPUT = os.dup(1)
REQUESTS = open(private(3), "rb")
EVENTS = open(private(4), "wb")
sending = threading.Lock()
interruptible = False


def on_interrupt(signum: int, frame: types.FrameType | None) -> None:
    if interruptible:
        raise KeyboardInterrupt


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Delays an interrupt, which would tear a line of the protocol."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def send(event: str, **fields: object) -> None:
    if os.getpid() == PID:
        with uninterrupted(), sending:
            # The first newline ends whatever a cell may have written here.
            EVENTS.write(b"\n" + json.dumps({"event": event, **fields}).encode() + b"\n")
            EVENTS.flush()


def send_image(data: bytes | str) -> None:
    """Sends a file, or its base64. One that is too large goes empty, to be counted."""
    text = data if isinstance(data, str) else base64.b64encode(data).decode()
    send("image", image=text if len(text) <= MAX_IMAGE_BYTES * 4 // 3 else "")


def show_figures(*args: object, **kwargs: object) -> None:
    """Sends and closes every open figure. It takes the place of pyplot.show."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return
    try:
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            if figure.axes or figure.images or figure.texts or figure.artists:
                file = io.BytesIO()
                dpi = min(figure.dpi, MAX_FIGURE_PIXELS / max(figure.get_size_inches()))
                figure.savefig(file, format="png", dpi=dpi, bbox_inches="tight")
                send_image(file.getvalue())
    finally:
        pyplot.close("all")


class PyplotHook:
    """Replaces pyplot.show on import, whichever backend a cell picks."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "matplotlib.pyplot":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def exec_module(module: types.ModuleType) -> None:
                load(module)
                setattr(module, "show", show_figures)

            setattr(spec.loader, "exec_module", exec_module)
        return spec


def print_error(error: BaseException) -> None:
    """Prints a traceback without the kernel's own frames."""
    report = traceback.TracebackException.from_exception(error)
    own = ("<ohfw>", ast.__file__)
    report.stack[:] = [frame for frame in report.stack if frame.filename not in own]
    os.write(OUTPUT, "".join(report.format()).encode(errors="backslashreplace"))


class PlainShell:
    """Runs cells without IPython."""

    def __init__(self) -> None:
        # Pickle and multiprocessing look for a cell's functions in __main__.
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.names = main.__dict__
        self.count = 0
        self.loop: Any = None

    def run(self, source: str) -> bool:
        self.count += 1
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        try:
            cell = ast.parse(source, name)
        except SyntaxError as error:
            if not (error.text or "").lstrip().startswith(("%", "!")):
                raise
            print_error(error)
            print(f"%magics and !commands need IPython, which {sys.executable} does not have.")
            return False
        last = cell.body[-1] if cell.body else None
        if not isinstance(last, ast.Expr):
            self.evaluate(cell, name, "exec")
            return True
        cell.body.pop()
        self.evaluate(cell, name, "exec")
        value = self.evaluate(ast.Expression(last.value), name, "eval")
        if value is not None and not source.rstrip().endswith(";"):
            self.names["_"] = value
            print(repr(value))
            if hasattr(type(value), "_repr_png_"):
                data = value._repr_png_()
                if data:
                    send_image(data[0] if isinstance(data, tuple) else data)
        return True

    def evaluate(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> Any:
        code = compile(tree, name, mode, flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, self.names)
        if not code.co_flags & CO_COROUTINE:
            return value
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()


def start_ipython() -> Callable[[str], bool]:
    """Returns a function that runs a cell in IPython, or raises ImportError."""
    # Imported by name, so that this file checks the same with or without IPython.
    base = importlib.import_module("IPython.core.interactiveshell").InteractiveShell
    config = importlib.import_module("traitlets.config").Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.InteractiveShell.xmode = "Plain"
    shell = base.instance(config=config, ipython_dir=os.path.join(os.environ["TMPDIR"], "ipython"))

    def show(data: dict[str, Any], *args: object, **kwargs: object) -> None:
        if "text/plain" in data:
            print(data["text/plain"])
        for kind in IMAGE_TYPES:
            if kind in data:
                send_image(data[kind])
                break

    def system(command: str) -> None:
        """Runs a !command without the terminal that IPython would ask for."""
        command = shell.var_expand(command, depth=1)
        bash = importlib.import_module("shutil").which("bash")
        shell.user_ns["_exit_code"] = importlib.import_module("subprocess").call(command, shell=True, executable=bash)

    shell.display_formatter.active_types = ["text/plain", *IMAGE_TYPES]
    shell.displayhook.write_output_prompt = lambda: None
    shell.displayhook.write_format_data = shell.display_pub.publish = show
    shell.system = system
    shell.ask_exit = lambda: None
    shell.enable_gui = lambda gui=None: None
    shell.enable_matplotlib = lambda gui=None: (None, "agg")
    return lambda source: bool(shell.run_cell(source, store_history=True).success)


def attempt(step: Callable[[], bool | None]) -> bool:
    """Runs a step that may be interrupted, and reports whether it went well."""
    global interruptible
    try:
        try:
            interruptible = True
            return step() is not False
        finally:
            interruptible = False
    except BaseException as error:
        if os.getpid() == PID or not isinstance(error, SystemExit):
            print_error(error)
        return False
    finally:
        if os.getpid() != PID:  # a fork that ran off the end of its cell
            os._exit(0)


def restore_streams(streams: dict[str, TextIO]) -> None:
    """Flushes the standard streams, and undoes a cell's closing or replacing them."""
    for descriptor, name in enumerate(streams, 1):
        with contextlib.suppress(Exception):
            getattr(sys, name).flush()
        setattr(sys, name, streams[name])  # a wrapper that this drops closes what it wraps
        os.dup2(OUTPUT, descriptor)
        try:
            streams[name].flush()
        except ValueError:  # closed or detached
            file = io.FileIO(descriptor, "w", closefd=False)
            streams[name] = io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)
            setattr(sys, name, streams[name])
            setattr(sys, f"__{name}__", streams[name])


def flush_files() -> None:
    """Saves what open files hold, since a cell's thread may keep Python from exiting in time."""
    for value in gc.get_objects():
        if issubclass(type(value), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(Exception):
                value.flush()


def serve() -> None:
    signal.signal(signal.SIGINT, on_interrupt)
    sys.argv[:] = [""]
    sys.meta_path.insert(0, PyplotHook())
    try:
        run = start_ipython()
    except ImportError:
        run = PlainShell().run
    if "" not in sys.path:
        installed = (i for i, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
        sys.path.insert(next(installed, len(sys.path)), "")
    streams: dict[str, TextIO] = {"stdout": sys.stdout, "stderr": sys.stderr}
    send("ready")
    for line in REQUESTS:

        def cell() -> bool:
            importlib.invalidate_caches()  # other actions may have written modules
            send("started")
            return run(json.loads(line).removeprefix("\ufeff"))

        ok = attempt(cell)
        signal.signal(signal.SIGINT, on_interrupt)
        ok = attempt(show_figures) and ok
        restore_streams(streams)
        os.write(OUTPUT, MARK)
        send("finished", ok=ok)
    flush_files()


serve()
