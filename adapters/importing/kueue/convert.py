"""All of Kueue's objects, in the order in which they depend on each other."""

from apportion.adapters.importing.catalogue import Catalogue
from apportion.adapters.importing.flavors import Flavors
from apportion.adapters.importing.kueue.admission import read_admission
from apportion.adapters.importing.kueue.amounts import set_amounts
from apportion.adapters.importing.kueue.configuration import read_configuration
from apportion.adapters.importing.kueue.flavor_order import read_flavor_order
from apportion.adapters.importing.kueue.preemption import read_preemption
from apportion.adapters.importing.kueue.quotas import read_quotas
from apportion.adapters.importing.kueue.taints import read_taints
from apportion.adapters.importing.kueue.tree import read_forest
from apportion.adapters.importing.kueue.weights import read_weights
from apportion.adapters.importing.tenants import Tenants, Terms

_ADMISSION = (
    "Kueue admits by quota and leaves placing to kube-scheduler, so of Kueue a verdict says what is"
    " admitted and evicted, and not that an admitted pod finds a node."
)
_DEFAULTS = "Kueue's Configuration, which was not given, is the default one."


def read_kueue(catalogue: Catalogue, tenants: Tenants) -> Terms:
    flavors = Flavors(catalogue.of("ResourceFlavor"))
    roots = read_forest(catalogue, tenants)
    settings = read_configuration(catalogue.of("Configuration").get(""), roots)
    quotas = read_quotas(roots, flavors, settings)
    set_amounts(roots, quotas, flavors, tenants, settings)
    read_admission(catalogue, roots, tenants)
    read_preemption(roots, tenants, settings)
    read_weights(roots, tenants, settings)
    read_flavor_order(roots, flavors, tenants)
    tolerated = read_taints(catalogue.of("ResourceFlavor"), roots, flavors, tenants)
    assumes = (_ADMISSION,) if settings.is_given else (_ADMISSION, _DEFAULTS)
    return Terms(
        scheduler="Kueue" if catalogue.of("ClusterQueue") else None,
        pools=flavors.pools,
        evict_for_share=settings.fair_sharing,
        assume_tolerated=tolerated,
        assumes=assumes,
    )
