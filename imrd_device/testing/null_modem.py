"""Two serial ports joined by a cable, made of pseudo-terminals, for trying the serial link without hardware."""

import os
import select
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def null_modem(baud: int | None = None) -> Iterator[tuple[str, str]]:
    """Yield the two ports' paths. With `baud`, bytes take as long as they would on a real line."""
    ends = [os.openpty() for _ in range(2)]
    for inner, port in ends:
        tty.setraw(port)
        os.set_blocking(inner, False)
    unplugged = threading.Event()

    def carry(source: int, target: int) -> None:
        while not unplugged.is_set():
            if select.select([source], [], [], 0.02)[0]:
                data = os.read(source, 256 if baud else 4096)
                if baud:
                    time.sleep(10 * len(data) / baud)
                with suppress(BlockingIOError):  # Like a real port, one that nobody reads loses bytes.
                    os.write(target, data)

    inners = [inner for inner, _ in ends]
    threads = [threading.Thread(target=carry, args=pair, daemon=True) for pair in (inners, inners[::-1])]
    for thread in threads:
        thread.start()
    try:
        yield os.ttyname(ends[0][1]), os.ttyname(ends[1][1])
    finally:
        unplugged.set()
        for thread in threads:
            thread.join()
        for descriptor in (*ends[0], *ends[1]):
            os.close(descriptor)
