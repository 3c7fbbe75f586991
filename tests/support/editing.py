"""A random story of agents and their owner editing one folder at once, and what must be true at its end."""

import random

from remit.domain.specs import GoalSpec
from tests.support.changes import check, contents, job, sh
from tests.support.files import edit, make
from tests.support.provider import Reply, say
from tests.support.teams import task

FILES, LINES = ("a.txt", "deep/b é.txt"), 6
_TEXT = "".join(f"L{n}:\n.\n.\n" for n in range(LINES))


class Story:
    """Each edit adds a word of its own to a line, so the words in the folder say whose work it holds."""

    def __init__(self, folder, seed, name="job", *, stubborn=0.0):
        self.folder, self.random = folder, random.Random(seed)
        make(folder, {**dict.fromkeys(FILES, _TEXT), "doomed.txt": "<owner-0>"})
        self.owners = ["<owner-0>"]
        self.edits = {f"{name}-{n}": self._place(LINES - 2) for n in range(3)}
        # How many of each task's attempts fail its check, after removing a file of the owner's.
        self.slips = {key: 99 if self.random.random() < stubborn else self.random.randrange(2) for key in self.edits}
        keys = list(self.edits)
        tasks = [
            task(key, after=self.random.sample(keys[:n], self.random.randint(0, n)), verifier=self._check(key))
            for n, key in enumerate(keys)
        ]
        self.spec = GoalSpec(**job(*tasks, workdir=str(folder), budget=50))

    def _place(self, lines):
        return self.random.choice(FILES), f"L{self.random.randrange(lines)}:"

    def _check(self, key):
        return check(f"test -e doomed.txt && grep -qF '<{key}>' '{self.edits[key][0]}' && test -e {key}.txt")

    def owner_edits(self, *, anywhere=False):
        """Mostly on lines that no agent touches."""
        name, line = self._place(LINES) if anywhere else (self.random.choice(FILES), f"L{LINES - 1}:")
        self.owners.append(word := f"<owner-{len(self.owners)}>")
        path = self.folder / name
        path.write_text(path.read_text().replace(line, f"{line} {word}"))

    def __call__(self, seen):
        """The agents' script. It goes by the results that it has, so it gets past a call whose outcome is unknown."""
        key, (name, line) = seen.task, self.edits[seen.task]
        slips = self.slips[key] > ("was not accepted" in seen.prompt)
        calls = [
            edit(name, line, f"{line} <{key}>"),
            sh(f"echo '<{key}>' > {key}.txt; " + ("rm -f doomed.txt" if slips else "printf '<owner-0>' > doomed.txt")),
        ]
        made = sum("unknown" not in result for result in seen.results)
        return Reply(calls=[calls[made]]) if made < len(calls) else say("Done.")

    def words(self):
        """Checks that nothing of the owner's is lost, and returns the tasks whose work is in the folder."""
        files = contents(self.folder)
        text = "".join(files.values())
        assert all(word in text for word in self.owners), files
        return {key for key in self.edits if f"<{key}>" in text}

    def judge(self, goal):
        """The folder holds the whole verified change, or none of it. Returns how the goal ended."""
        landed, files = self.words(), contents(self.folder)
        added = {f"{key}.txt" for key in self.edits} if goal.applied else set()
        assert set(files) == {*FILES, "doomed.txt", *added}, files
        assert landed == (set(self.edits) if goal.applied else set())
        if goal.applied:
            assert goal.verified and all(f"<{key}>" in files[name] for key, (name, _) in self.edits.items())
        assert goal.status in ("completed", "cancelled") or max(self.slips.values()) > 1, goal.reason
        return "applied" if goal.applied else "in conflict" if goal.status == "completed" else goal.status
