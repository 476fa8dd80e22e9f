"""How a command ends early: on Ctrl-C or SIGTERM it saves its work and exits.

Python runs a signal's handler only between the main thread's instructions, and nothing interrupts
a compilation or a compiled chunk. So another thread takes the signal, and does not wait for them.
"""

import contextlib
import dataclasses
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import NoReturn

from dpjax.app.terminal import printable
from dpjax.core import stopping

_NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}
_UNWINDING_SECONDS = 0.5  #: for the main thread to close its files and its progress bar

#: What must be done before the process exits early, from last to first.
duties: list[Callable[[], None]] = []


@contextlib.contextmanager
def saved_by(save: Callable[[], None]) -> Iterator[None]:
    """Call `save` however the block ends. It may be called twice, and on any thread."""
    duties.append(save)
    try:
        yield
    finally:
        try:
            save()
        finally:
            duties.remove(save)


def describe(error: Exception) -> str:
    """One line for a failure that the user can mend, and for any other its traceback."""
    if isinstance(error, (ValueError, OSError, RuntimeError, FloatingPointError)):
        return f"error: {printable(str(error))}"
    return "".join(traceback.format_exception(error)).rstrip()


@dataclasses.dataclass
class Ending:
    """The one way out of a command that cannot return. The first thread to take it decides."""

    request: threading.Event
    advice: str = "run the same command to continue"
    unwound: threading.Event = dataclasses.field(default_factory=threading.Event)
    taken: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def stop(self, cause: str, status: int) -> NoReturn:
        """Exit, and say why and how to go on."""
        self.exit(status, f"stopped by {cause}; {self.advice}\n")

    def exit(self, status: int, message: str = "") -> NoReturn:
        """Stop the work, do the duties, and exit without waiting for other threads."""
        self.taken.acquire()
        try:
            self.request.set()
            for duty in duties[::-1]:
                try:
                    duty()
                except Exception as error:
                    message = f"{describe(error)}\n"
            if not self.unwound.wait(_UNWINDING_SECONDS) and os.isatty(2):
                message = f"\n{message}"  # after the progress bar
            os.write(2, message.encode(errors="replace"))
            sys.stdout.flush()
        finally:
            os._exit(status)


@contextlib.contextmanager
def on_signals() -> Iterator[Ending]:
    """In this block, Ctrl-C and SIGTERM end the process with status 128 + the signal's number."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    heeded = [number for number in _NAMES if signal.getsignal(number) is not signal.SIG_IGN]

    def listen() -> None:
        with reader:
            while received := reader.recv(1):
                if received[0] in heeded:
                    ending.stop(_NAMES[signal.Signals(received[0])], 128 + received[0])

    with writer, stopping.scope() as request:
        ending, listener = Ending(request), threading.Thread(target=listen, daemon=True)
        listener.start()
        wakeup = signal.set_wakeup_fd(writer.fileno())
        handlers = {number: signal.signal(number, lambda *_: None) for number in heeded}
        try:
            yield ending
        finally:
            ending.unwound.set()
            with ending.taken:  # waits for the exit, if one is under way
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                signal.set_wakeup_fd(wakeup)
