"""The tasks with the policy applied, their jobs, and what they hold: all that time leaves alone."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from copy import copy
from functools import cached_property
from operator import attrgetter

from apportion.core.state.affinity.relations import Ties, find_ties, is_tying
from apportion.core.state.jobs import Gang, Job, form_gang, single_job
from apportion.core.state.quota.accounts import Account
from apportion.core.state.quota.guests import stranding
from apportion.core.state.quota.standing import Standing
from apportion.core.state.setting import Setting
from apportion.core.state.sweeps import Sweeps, lasts
from apportion.core.state.work import Work, resolve
from apportion.spec.model.cluster import Cluster, Task
from apportion.spec.model.tenants import Tenant

_RANK, _NAME = attrgetter("rank"), attrgetter("name")


class Index:
    """It never changes. `updated` gives the next one, at the cost of what differs."""

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.works: dict[str, Work] = {}
        self.job_of: dict[Work, Job] = {}  # Terminating tasks are in no job.
        self.gangs: dict[str, Gang] = {}
        self.running: list[Job] = []  # Oldest first, and gangs last, as is `waiting`.
        self.waiting: list[Job] = []
        self.used: dict[Account, int] = {}  # By the tasks of the running jobs.
        self.standing = Standing(setting.tenants, setting.nodes)
        self._jobs_of_gang: dict[str, list[Job]] = {}
        self._sizes: dict[str, int | None] = {}  # Of the gangs, as stated.
        self._presumed: set[str] = set()  # Such gangs of which no member has begun.
        self._sweeps: Sweeps | None = None  # Until a task that lasts comes or goes.
        self._leaving: set[Work] = set()
        self._tying: set[Work] = set()
        self._guests: set[Work] = set()
        self._timed: set[str] = set()  # Tasks that rest, or take their age from the clock.

    def updated(self, cluster: Cluster, now: int, changed: Set[str] | None) -> "Index":
        """`changed` names at least the tasks that differ, apart from those that came or went."""
        tasks, works = cluster.tasks, self.works
        if len(tasks) < len(works) // 4:
            return Index(self.setting)._with(cluster, now, set(tasks), works)
        if changed is None:
            changed = {n for n, work in works.items() if tasks.get(n) is not work.task}
        names = (works.keys() ^ tasks.keys()) | changed | self._timed
        return self._with(cluster, now, names, works)

    def _with(
        self, cluster: Cluster, now: int, names: set[str], known: Mapping[str, Work]
    ) -> "Index":
        promised = {name for promise in cluster.promises.values() for name in promise.nodes}
        fresh: dict[str, Work | None] = {}
        shares: dict[int, int] = {}  # Many tasks have one request between them.
        for name in sorted(names):
            work = None
            if task := cluster.tasks.get(name):
                work = self._work(task, cluster, now, known.get(name), shares)
                work = work.at(now, promised=name in promised)
            if work is not self.works.get(name):
                fresh[name] = work
        for work, strands in stranding(self._guests_beside(fresh), self.setting.nodes):
            if strands == work.system:
                fresh[work.name] = self._work(
                    work.task, cluster, now, None, shares, strands=strands
                )
        sizes = cluster.gangs
        resized = [name for name, size in self._sizes.items() if size != sizes.get(name)]
        if not fresh and not resized:
            return self
        index = Index(self.setting)
        for part in vars(index).keys() - {"setting", "standing", "_sweeps"}:
            setattr(index, part, copy(getattr(self, part)))
        index.standing = self.standing
        old = (self.works.get(name) for name in fresh) if self._sweeps else ()
        if self._sweeps and not any(lasts(work) for work in (*old, *fresh.values()) if work):
            index._sweeps = self._sweeps
        index._change(fresh, resized, sizes)
        return index

    def _guests_beside(self, fresh: Mapping[str, Work | None]) -> list[Work]:
        """All on the nodes where one has changed."""
        if not self.setting.nodes.devices:
            return []
        come = [work for work in fresh.values() if work and work.guest]
        gone = [work for name in fresh if (work := self.works.get(name)) and work.guest]
        if not (nodes := {work.node for work in (*come, *gone)}):
            return []
        return [*come, *(w for w in self._guests if w.node in nodes and w.name not in fresh)]

    def _work(
        self,
        task: Task,
        cluster: Cluster,
        now: int,
        known: Work | None,
        shares: dict[int, int],
        *,
        strands: bool = False,
    ) -> Work:
        if known and task.created is not None and (work := known.rebooked(task)):
            return work
        setting, version = self.setting, task.policy_version
        admission = (setting.policy, setting.tenants)
        admission = admission if version is None else setting.earlier[version]
        tenant = setting.tenants.of(task)
        work = resolve(task, cluster, admission, tenant, setting.nodes, now, strands=strands)
        if version is not None:  # It keeps its terms, but limits are the current policy's.
            work.class_name = setting.tenants.limits.class_of(task, cluster.default_class)
        if id(task.request) not in shares:
            shares[id(task.request)] = setting.share(task.request)
        work.share = shares[id(task.request)]
        work.held = setting.accounts.postings(work, work.node) if task.node else None
        return work

    def _change(
        self, fresh: Mapping[str, Work | None], resized: list[str], sizes: Mapping[str, int | None]
    ) -> None:
        """Only for an index that nobody has seen yet."""
        gone: list[Job] = []
        come: list[Job] = []
        joining: dict[str, list[Work]] = {name: [] for name in resized}
        for name, work in fresh.items():
            if (old := self.works.get(name)) and (job := self._remove(old)):
                if job.gang:
                    joining.setdefault(job.gang.name, [])
                else:
                    gone.append(job)
            if work:
                self._add(work)
                if work.task.gang and not work.task.terminating:
                    joining.setdefault(work.task.gang, []).append(work)
                elif not work.task.terminating:
                    come.append(single_job(work))
        for name, members in joining.items():
            self._presumed.discard(name)
            if before := self.gangs.pop(name, None):
                gone += self._jobs_of_gang.pop(name)
                del self._sizes[name]
                members += [w for w in before.running + before.waiting if w.name not in fresh]
            if members:
                size = self._sizes[name] = sizes.get(name)
                if size and all(work.task.gang_terms.presumed for work in members):
                    # Once it has had victims, their going must not change what it is.
                    begun = sum(bool(work.task.node or work.task.nominated) for work in members)
                    if not begun:
                        self._presumed.add(name)
                    size = 1 if 0 < begun < size else size  # Begun in part, it is a sweep.
                come += self._form(name, size, members)
        self._replace_jobs(gone, come)
        if self._presumed:
            self._find_sweeps(joining.keys())

    def _form(self, name: str, size: int | None, members: Iterable[Work]) -> list[Job]:
        gang, jobs = form_gang(name, size, members, self.setting.fits_somewhere)
        self.gangs[name], self._jobs_of_gang[name] = gang, jobs
        for work in gang.waiting:  # It may have been copied, to be marked as a misfit.
            if (old := self.works[work.name]) is not work:
                self._remove(old)
                self._add(work)
        return jobs

    def _find_sweeps(self, formed: Set[str]) -> None:
        is_known = self._sweeps is not None
        sweeps = self._sweeps = self._sweeps or Sweeps(self.setting, self.works.values())
        gone: list[Job] = []
        come: list[Job] = []
        for name in sorted(self._presumed):
            gang, size = self.gangs[name], self._sizes[name] or 1
            if name in formed or not is_known or gang.waiting[0] in self.ties:
                size = 1 if sweeps.is_sweep(gang.waiting, size, self.ties) else size
                if size != gang.min_member:
                    gone += self._jobs_of_gang[name]
                    come += self._form(name, size, gang.waiting)
        if gone:
            self._replace_jobs(gone, come)

    def _add(self, work: Work) -> None:
        self.works[work.name] = work
        if work.task.terminating:
            self._leaving.add(work)
        elif work.held:
            used = self.used
            for account, amount in work.held.items():
                used[account] = used.get(account, 0) + amount
        if is_tying(work):
            self._tying.add(work)
        if work.guest:
            self._guests.add(work)
        if work.rests_until is not None or work.task.created is None:
            self._timed.add(work.name)

    def _remove(self, work: Work) -> Job | None:
        del self.works[work.name]
        for account, amount in work.held.items() if work.held and work not in self._leaving else ():
            if left := self.used.pop(account, 0) - amount:
                self.used[account] = left
        self._leaving.discard(work)
        self._tying.discard(work)
        self._guests.discard(work)
        self._timed.discard(work.name)
        return self.job_of.pop(work, None)

    def _replace_jobs(self, gone: Iterable[Job], come: Iterable[Job]) -> None:
        families: set[Tenant] = set()
        for job in gone:
            jobs = self._list_of(job, families)
            del jobs[bisect_left(jobs, job.rank, key=_RANK)]
        for job in sorted(come, key=_RANK):
            jobs = self._list_of(job, families)
            if jobs and job.rank < jobs[-1].rank:
                insort(jobs, job, key=_RANK)
            else:
                jobs.append(job)
            for work in job.tasks:
                self.job_of[work] = job
        if self.setting.policy.evict_for_share:
            self.standing = self.standing.shared(self.running, self.waiting, self._leaving)
        elif families:
            self.standing = self.standing.updated(self.running, families)

    def _list_of(self, job: Job, families: set[Tenant]) -> list[Job]:
        if not job.tasks[0].task.node:
            return self.waiting
        families.add(job.tenant.path[0])
        return self.running

    @cached_property
    def staying(self) -> list[Work]:
        return [work for job in self.running for work in job.tasks]

    @cached_property
    def terminating(self) -> list[Work]:
        return sorted((work for work in self._leaving if work.task.node), key=_NAME)

    @cached_property
    def bound(self) -> list[Work]:
        return self.staying + self.terminating

    @cached_property
    def on_node(self) -> Mapping[str, list[Work]]:
        """The bound tasks, by the name of their node."""
        by_node = defaultdict(list)
        for work in self.bound:
            by_node[work.task.node or ""].append(work)
        return dict(by_node)

    @cached_property
    def ties(self) -> dict[Work, Ties]:
        if not self._tying:
            return {}
        return find_ties(self.works.values(), sorted(self._tying, key=_NAME), self.setting.nodes)
