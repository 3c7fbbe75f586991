"""Where a run leaves its text for a reader in the same process. The run never waits for that reader."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from remit.domain.masking import Masker
from remit.domain.text import ThoughtFilter


class Listener:
    def __init__(self) -> None:
        # Masked text that is still unread, by the index of the step that its call will begin with.
        self.unread: defaultdict[int, list[str]] = defaultdict(list)
        self.has_new_steps = False
        self.news = asyncio.Event()

    def steps_stored(self) -> None:
        self.has_new_steps = True
        self.news.set()

    def for_call(self, step_index: int, masker: Masker) -> Callable[[str], None]:
        """Takes the pieces of one reply. Whatever is still held back at its end reaches the reader from its step."""
        thoughts, held = ThoughtFilter(), ""

        def hear(piece: str) -> None:
            nonlocal held
            if said := thoughts.feed(piece):
                safe, held = masker.split(held + said)
                if safe:
                    self.unread[step_index].append(safe)
                    self.news.set()

        return hear
