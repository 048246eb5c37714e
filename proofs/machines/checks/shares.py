"""The fair shares of rule 2, by filling each level like water."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from apportion.proofs.machines.checks.picture import Picture
from apportion.spec.model.amounts import CPU, is_device, total
from apportion.spec.model.cluster import FOREVER, Task

_Claim = tuple[int, int, Fraction]  # A demand, a guarantee and a weight.


def judged_by(job: Iterable[Task]) -> Counter[str]:
    request = total(task.request for task in job)
    devices = {resource: n for resource, n in request.items() if is_device(resource)}
    return Counter(devices or {r: n for r, n in request.items() if r in (CPU, "memory")})


def _filled(amount: int, claims: dict[str, _Claim]) -> dict[str, int]:
    given = {name: min(demand, guarantee) for name, (demand, guarantee, _) in claims.items()}
    wanting = set(claims)
    while wanting:
        level = max(0, amount - sum(given.values())) / sum(claims[name][2] for name in wanting)
        sated = {n for n in wanting if claims[n][0] - given[n] <= level * claims[n][2]}
        if not sated:
            return given | {name: given[name] + int(level * claims[name][2]) for name in wanting}
        given |= {name: claims[name][0] for name in sated}
        wanting -= sated
    return given


class FairShares:
    """For each tenant's own jobs. A namespace that no tenant owns is one of weight 1."""

    def __init__(self, picture: Picture, jobs: Iterable[list[Task]]) -> None:
        self._picture = picture
        self._demands: Counter[tuple[str, str]] = Counter()
        self._sizes: Counter[tuple[str, str]] = Counter()
        for job in jobs:
            tenant = picture.tenant(job[0])
            self._demands.update({(tenant, r): n for r, n in judged_by(job).items()})
        for resource in {resource for _, resource in self._demands}:
            self._divide(None, resource, picture.capacity(resource))

    def hold(self, job: Iterable[Task], beside: Counter[str], tenant: str) -> bool:
        return all(beside[r] + n <= self._sizes[tenant, r] for r, n in judged_by(job).items())

    def _wanted(self, tenant: str, resource: str) -> int:
        picture, terms = self._picture, self._picture.policy.tenants[tenant]
        below = sum(self._wanted(child, resource) for child in picture.children(tenant))
        most = picture.guaranteed(tenant, resource) + terms.borrowing_limit.get(resource, FOREVER)
        return min(self._demands[tenant, resource] + below, terms.limit.get(resource, most), most)

    def _divide(self, parent: str | None, resource: str, amount: int) -> None:
        picture, tenants = self._picture, self._picture.policy.tenants
        claims = {
            name: (
                self._wanted(name, resource),
                picture.guaranteed(name, resource),
                tenants[name].weight,
            )
            for name in picture.children(parent)
        }
        children, passed_on = list(claims), sum(claim[1] for claim in claims.values())
        kept = max(0, picture.guaranteed(parent, resource) - passed_on) if parent else 0
        for name in [parent] if parent else {name for name, _ in self._demands} - tenants.keys():
            claims[name] = self._demands[name, resource], kept, Fraction(1)
        for name, share in _filled(amount, claims).items():
            if name in children:
                self._divide(name, resource, share)
            else:
                self._sizes[name, resource] = share
