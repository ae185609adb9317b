"""The process-wide settings of a command. The library itself changes none."""

import contextlib
import gc
import signal
from collections.abc import Iterator
from typing import NoReturn

#: With torch loaded, collections at the default threshold take a third of a fast model's time.
_GC_THRESHOLD = 200_000


class TerminationInterrupt(KeyboardInterrupt):
    """Raised on SIGTERM, which schedulers send. Like Ctrl-C, it lets a command save its work."""


def _raise_terminated(*_: object) -> NoReturn:
    raise TerminationInterrupt


@contextlib.contextmanager
def configure_process() -> Iterator[None]:
    """Apply the settings while a command runs. Off the main thread, nothing is changed."""
    try:
        previous_handler = signal.signal(signal.SIGTERM, _raise_terminated)
    except ValueError:
        is_main_thread = False
    else:
        is_main_thread = True
    if not is_main_thread:
        yield
        return
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)
        signal.signal(signal.SIGTERM, previous_handler)
