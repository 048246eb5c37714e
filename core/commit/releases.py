"""Release before bind (rule 7): which leaving tasks each start has to wait for.

Each start is given particular room: free, or that of named leaving tasks. No room is given
twice, so no account is exceeded in whatever order the tasks really go.
"""

from collections import defaultdict

from apportion.core.state.affinity.neighbours import Neighbours
from apportion.core.state.draft import Draft, Entry
from apportion.core.state.jobs import Job
from apportion.core.state.quota.accounts import Account, Postings
from apportion.core.state.quota.claims import claimed
from apportion.core.state.work import Work
from apportion.spec.model.amounts import add_to
from apportion.spec.rules import capacity


def awaited(draft: Draft) -> dict[Job, list[Work]]:
    """For each start of a draft that fits, the tasks that must be gone first, by name."""
    if not draft.gone and not draft.state.terminating:
        return {job: [] for job in draft.entries}
    releases = _Releases(draft)
    for entry in sorted(draft.entries.values(), key=lambda entry: not _goes_first(draft, entry)):
        releases.give_room(entry)
    return {job: releases.waits[job] for job in draft.entries}


def _goes_first(draft: Draft, entry: Entry) -> bool:
    """A nominee has the room that has cleared, unless it needs another start before its own."""
    start = entry.start
    if start.victims or draft.state.nominees.get(start.job) != start.nodes or start.job.follows:
        return False
    return not any(draft.neighbours.ties(work).needs for work in start.job.tasks)


class _Releases:
    def __init__(self, draft: Draft) -> None:
        state = draft.state
        self._draft, self._accounts = draft, state.accounts
        self.waits: dict[Job, list[Work]] = {}
        self._used = dict(state.used)  # Everything bound, and the free room given away.
        add_to(self._used, state.accounts.held_by(state.terminating))
        self._ungiven: dict[Account, dict[Work, int]] = defaultdict(dict)
        self._leaving = Neighbours(state.ties, state.nodes.everything)
        for work in (*state.terminating, *draft.gone):
            self._leaving.add(work, work.node)
            for account, amount in state.accounts.postings(work, work.node).items():
                self._ungiven[account][work] = amount

    def give_room(self, entry: Entry) -> None:
        job, gone = entry.start.job, self._draft.gone
        required, postings = self._required(entry), self._binding(entry)
        after = dict(required)
        for account, amount in postings.items():
            if self._fits(account, amount, after):
                continue
            rooms = self._ungiven[account]
            # Its own victims first, then what is already terminating, then other jobs' victims.
            for work in sorted(rooms, key=lambda w: (gone.get(w) is not job, w in gone, -rooms[w])):
                after[work] = None
                if self._fits(account, amount, after):
                    break
        for work in reversed([work for work in after if work not in required]):
            del after[work]
            accounts = self._accounts.postings(work, work.node)
            if not all(self._fits(a, postings.get(a, 0), after) for a in accounts):
                after[work] = None
        for account, amount in postings.items():
            if not self._fits(account, amount, after):
                raise RuntimeError(f"{job.name} passed review without room on {account}")
            held, awaited = self._used.get(account, 0), self._awaited(account, after)
            self._used[account] = capacity.held_after(held, awaited, amount)
            rooms = self._ungiven.get(account, {})
            for work in [work for work in after if work in rooms]:
                given = min(amount, rooms[work])
                rooms[work] -= given
                amount -= given
        self.waits[job] = sorted(after, key=lambda work: work.name)

    def _binding(self, entry: Entry) -> Postings:
        """A nominee waits for no expired loan and no `lending_limit`."""
        state, start = self._draft.state, entry.start
        if state.nominees.get(start.job) != start.nodes:
            return entry.postings
        lasting = state.plain_accounts.ceilings
        return {account: n for account, n in entry.postings.items() if claimed(account) in lasting}

    def _required(self, entry: Entry) -> dict[Work, None]:
        """Waits that have nothing to do with room: clashes, and those of jobs that it needs."""
        draft, job = self._draft, entry.start.job
        after = list(self.waits[job.follows]) if job.follows else []
        for work, node in entry.start.tasks:
            after += self._leaving.clashes(work, node)
            for mark in draft.neighbours.ties(work).needs:
                near = draft.neighbours.near(mark, node)
                if all(other in draft.placed for other in near):
                    earlier = (self.waits.get(draft.state.job_of[other]) for other in near)
                    known = sorted((waits for waits in earlier if waits is not None), key=len)
                    after += known[0] if known else []
        return dict.fromkeys(after)

    def _awaited(self, account: Account, after: dict[Work, None]) -> int:
        rooms = self._ungiven.get(account, {})
        fewer = after if len(after) < len(rooms) else rooms
        return sum(rooms[work] for work in fewer if work in rooms and work in after)

    def _fits(self, account: Account, amount: int, after: dict[Work, None]) -> bool:
        held, ceiling = self._used.get(account, 0), self._accounts.ceiling(account)
        return capacity.may_bind(held, self._awaited(account, after), amount, ceiling)
