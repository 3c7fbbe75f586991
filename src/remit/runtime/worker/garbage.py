"""At Python's own threshold, looking for cyclic garbage takes a fifth of a busy worker's time."""

import contextlib
import gc
import sys
from collections.abc import Iterator

THRESHOLD = 20_000
_PYTHONS_OWN = 700 if sys.version_info < (3, 13) else 2000


@contextlib.contextmanager
def collected_less_often() -> Iterator[None]:
    """A threshold that the application has chosen, before or meanwhile, is left alone."""
    if is_ours := gc.get_threshold()[0] == _PYTHONS_OWN:
        gc.set_threshold(THRESHOLD)
    try:
        yield
    finally:
        if is_ours and gc.get_threshold()[0] == THRESHOLD:
            gc.set_threshold(_PYTHONS_OWN)
