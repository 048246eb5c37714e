"""Judges what the kernel accepted of a proposer, against the picture just before it."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, product

from msgspec.structs import replace

from apportion.core.state.quota.accounts import NODE
from apportion.proofs.machines.checks.picture import Picture
from apportion.proofs.machines.checks.reserved import ReservedRoom
from apportion.proofs.machines.checks.standing import Seat, Standing
from apportion.proofs.machines.subject import require
from apportion.spec.model import events as kinds
from apportion.spec.model.amounts import is_device
from apportion.spec.model.cluster import FOREVER, Task
from apportion.spec.model.events import Event
from apportion.spec.model.proposal import Proposal, ProposedStart
from apportion.spec.rules import invariants

_MOST_WAITS = 4  # The releases that starts wait for are tried in all unions of so many.


class PlanCheck:
    def __init__(self, picture: Picture, reached: Counter[str], batch: Sequence[Event]) -> None:
        self._picture, self._reached, self._now = picture, reached, batch[-1].at
        self._before, self._after = Standing(picture), Standing(picture)
        self._placed = {e.task: e for e in reversed(batch) if isinstance(e, kinds.Placed)}
        self._reasons = {e.task: e.reason for e in batch if isinstance(e, kinds.Evicted)}
        self._loans = {e.task for e in batch if isinstance(e, kinds.Borrowed)}
        self._started: list[Task] = []

    def judge(self, proposal: Proposal) -> None:
        for start in proposal.starts:
            self._judge_start(start)
        self._judge_releases()
        staying = [task for task in self._before.tasks if task.name in self._after.seats]
        jobs = [self._picture.on_nodes(start.nodes) for start in proposal.starts]
        ReservedRoom(self._picture, self._before, self._reached).judge(jobs, staying, self._now)
        # Held room can be why a victim goes, and a promise outranks these.
        if not self._picture.promises and not self._picture.reservations:
            self._judge_kept_room()
            self._judge_held_room()
            self._judge_expired_loans()

    def _judge_start(self, start: ProposedStart) -> None:
        picture, standing = self._picture, self._after
        events = (event for event in reversed(self._placed.values()) if event.task in start.nodes)
        job = [replace(picture.tasks[event.task], node=event.node) for event in events]
        victims = [standing.seats.pop(name) for name in start.victims]
        seat, debts = (
            standing.seat_for(job),
            {k: standing.borrowed_for_good(k) for k in standing.keys | standing.brought},
        )
        for victim in victims:
            right = standing.right(seat, victim)
            require(right == self._reasons[victim.task.name], "victims-are-legal", right, start)
            require(standing.is_preemptible(victim), "protected-work-spared", start)
        for task in job:
            self._judge_neighbours(task)
            standing.seats[task.name] = Seat(task, job, seat.path)
            noted = (task.name in self._loans) == standing.borrows(seat)
            require(noted or self._placed[task.name].after, "loans-are-noted", seat)
        standing.add(seat)
        was_judged = all(task.node == task.nominated for task in job)  # Rule 7.
        for key, debt in () if was_judged or picture.is_system(job[0]) else debts.items():
            require(standing.borrowed_for_good(key) <= debt, "no-borrowing-for-good", key, start)
        if standing.borrows(seat) and not all(map(picture.is_preemptible, job)):
            self._reached[f"protected borrower with{'' if victims else 'out'} victims"] += 1
        self._started += job

    def _judge_neighbours(self, task: Task) -> None:
        picture, own = self._picture, task.constraints
        leaving = [other for other, _ in picture.bound() if other.terminating]
        for term in own.affinity:
            key, matches = term.topology_key, term.tasks.matches
            met = [t for t in self._after.tasks + leaving if matches(t.namespace, t.labels)]
            near = picture.domain(task, key) in {picture.domain(other, key) for other in met}
            require(
                near or (not met and matches(task.namespace, task.labels)), "affinity-is-met", task
            )
        for spread in own.spread:
            key, matches = spread.topology_key, spread.tasks.matches
            met = [t for t in self._after.tasks if matches(t.namespace, t.labels)]
            counts = Counter(picture.domain(other, key) for other in met)
            nodes = picture.cluster().nodes.values()  # A lost one counts until its tasks are gone.
            domains = {node.labels[key] for node in nodes if key in node.labels}
            least = min(counts[d] for d in domains) if len(domains) >= spread.min_domains else 0
            self._reached["spread over too few domains"] += len(domains) < spread.min_domains
            skew = counts[picture.domain(task, key)] + matches(task.namespace, task.labels) - least
            require(skew <= spread.max_skew, "spread-is-kept", task)

    def _judge_releases(self) -> None:
        """Rule 7: whichever tasks go first, the starts that wait only for those must fit."""
        picture = self._picture
        waits = sorted({self._placed[task.name].after for task in self._started} - {()})
        self._reached["starts that wait for different releases"] += len(waits) > 1
        for chosen in (each for n in range(_MOST_WAITS) for each in combinations(waits, n + 1)):
            gone = {name for after in chosen for name in after}
            bound = [task for task in self._started if gone >= set(self._placed[task.name].after)]
            over = picture.overdrawn(bound, (t for t, _ in picture.bound() if t.name not in gone))
            require(not over, "no-room-given-twice", over, f"once {sorted(gone)} are gone")

    def _judge_kept_room(self) -> None:
        """Private parts stay free. Without those and loans, room is all that needs a victim."""
        picture, before, after = self._picture, self._before, self._after
        tenants = picture.policy.tenants.values()
        lent = {key for terms in tenants for key in terms.lending_limit}
        has_nominee = any(task.node == task.nominated for task in self._started)  # Rule 7.
        for key in () if has_nominee else lent:
            kept = invariants.never_exceeded(
                before.claimed(key), after.claimed(key), picture.capacity(key)
            )
            require(kept, "private-room-is-kept", key, self._started)
        for name in () if picture.lends_on_terms() else before.seats.keys() - after.seats.keys():
            victim, posted = picture.tasks[name], picture.used(self._started)
            in_the_way = posted.keys() & picture.overdrawn([victim], after.tasks)
            clashes = any(picture.clash(victim, task) for task in self._started)
            require(victim.gang or in_the_way or clashes, "victims-are-needed", name)

    def _judge_held_room(self) -> None:
        """Rule 8, where the most urgent guaranteed job is one plain task in its first wait."""
        picture, before = self._picture, self._before
        waiting = sorted(
            picture.waiting(),
            key=lambda t: (-picture.rank(t).priority, 0 if t.gang else t.created, t.name),
        )
        if picture.lends_on_terms() or any("@" in key for key in before.keys):
            return
        task = next((t for t in waiting if before.seat_for([t]).path), None)
        if not task or task.name in self._placed:
            return
        seat = before.seat_for([task])
        if any(each.path != seat.path for each in before.possible_seats([task])):
            return
        reclaim = kinds.EvictionReason.RECLAIM
        lent = [s for s in before.seats.values() if before.right(seat, s) is reclaim]
        yielding = [s.task for s in lent if before.is_preemptible(s)]
        at_once = [t for t in yielding if picture.has_had_its_time(t, self._now)]
        in_time = yielding + [s.task for s in lent if picture.max_runtime(s.task) < FOREVER]

        def lacks(gone: Sequence[Task], come: Sequence[Task] = ()) -> list[set[str]]:
            staying = [*(t for t in before.tasks if t not in gone), *come]
            return [
                {each[0] for each in picture.overdrawn([t], staying)} for t in self._places(task)
            ]

        later = lacks(in_time)
        held = all(NODE in each for each in lacks(at_once)) and set() in later
        if held and all(each <= {NODE} for each in later):
            self._reached["held room"] += 1
            borrowers = [
                t
                for t in self._started
                if before.is_guaranteed(seat, t) and not picture.tasks[t.name].nominated
                if not before.is_guaranteed(self._after.seats[t.name], task)
            ]
            # Those that came while it waited have had their part of the spare room.
            older = [t for t in in_time if t in at_once or (t.started or 0) < (task.created or 0)]
            self._reached["held room that a borrower has had a part of"] += older != in_time
            taken = {t.node for t in borrowers}
            left = zip(self._places(task), later, lacks(older, borrowers), strict=True)
            kept = (NODE not in (beside if t.node in taken else alone) for t, alone, beside in left)
            require(any(kept), "room-is-held", task)

    def _judge_expired_loans(self) -> None:
        """Where the loan is the cluster's, and a plain task of another family waits for it."""
        picture, before, policy = self._picture, self._before, self._picture.policy
        if any(task.node == task.nominated for task in self._started):  # Rule 7 outranks it.
            return
        if not policy.borrow_for or any(terms.borrow_for for terms in policy.tenants.values()):
            return
        loans = [seat for seat in before.seats.values() if before.borrows(seat)]
        begun = self._now - policy.borrow_for
        expired = [s for s in loans if s.task.borrows and (s.task.judged or 0) <= begun]
        indebted = {picture.tenant(seat.task) for seat in loans}
        for seat, task in product(expired, picture.tasks.values()):
            path, places = picture.path(seat.task), self._places(task)
            if seat.path or set(path) & set(picture.path(task)) or picture.tenant(task) in indebted:
                continue
            fits = (not picture.overdrawn([place], []) for place in places)
            over = (
                each[0] for place in places for each in picture.overdrawn([place], before.tasks)
            )
            for key in (
                before.keys & task.request.keys() if any(fits) and set(over) <= {NODE} else ()
            ):
                self._reached["expired loan that is waited for"] += 1
                tenant = picture.tenant(seat.task)
                was, now = (
                    s.load([t for t in s.tasks if picture.tenant(t) == tenant], key)
                    for s in (before, self._after)
                )
                room = max([0, *(before.room(name, key) for name in path)])
                is_lent = is_device(key) and before.load(seat.job, key)
                require(not is_lent or now <= was + room, "expired-loan-does-not-grow", seat, task)

    def _places(self, task: Task) -> list[Task]:
        """On each node that suits it, if it is a plain task in its first wait."""
        picture, tied = self._picture, task.gang or task.labels or task.constraints.host_ports
        if tied or task.node or task.since or not picture.may_use_class(task):
            return []
        return picture.places(task)
