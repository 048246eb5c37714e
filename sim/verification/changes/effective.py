"""The value that each key has in effect: with defaults, the cluster's classes and inheritance."""

from typing import Any

from msgspec.structs import asdict

from apportion.adapters.tolerations import write_toleration
from apportion.sim.verification.changes.wordings import Guarantee
from apportion.spec.model.cluster import Cluster
from apportion.spec.model.policy import ClassPolicy, Policy
from apportion.spec.model.tenants import INHERITED_KEYS, Tenant

Values = dict[str, Any]

INHERITED = (*INHERITED_KEYS, "classes", "borrow_for")


def of_policy(policy: Policy) -> Values:
    return asdict(policy) | {"max_deadline": policy.longest_deadline}


def of_class(terms: ClassPolicy, name: str, cluster: Cluster) -> Values:
    listed = cluster.classes.get(name)
    defaults = asdict(listed) if listed else {"preempts": True}
    values = asdict(terms)
    return values | {key: value for key, value in defaults.items() if values[key] is None}


def of_tenant(tenant: Tenant) -> Values:
    terms = tenant.terms
    allowed = [frozenset(v.terms.classes) for v in tenant.path if v.terms.classes is not None]
    return asdict(terms) | {
        "guarantee": Guarantee(tenant.guarantee, terms.guarantee is None and bool(tenant.children)),
        "limit": tenant.limit,
        "classes": frozenset.intersection(*allowed) if allowed else None,
        "borrow_for": tenant.borrow_for,
        "pools": tenant.pools or None,
        "one_pool_per_role": bool(terms.one_pool_per_role),
        "tolerations": frozenset(map(write_toleration, terms.tolerations or ())),
        "reclaims": terms.reclaims or "any",
        "preempts_own": terms.preempts_own or "lower",
        "preempts_while_borrowing": terms.preempts_while_borrowing is not False,
    }
