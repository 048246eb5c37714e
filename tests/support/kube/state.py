"""A stored state, as a leader would have left it."""

import base64

from apportion.core.state.observed.memory import Memory
from apportion.service.kube.stored_state import pack
from apportion.service.kube.writes import STATE_KEY, STATE_NAME
from support.kube.cluster import NAMESPACE
from support.kube.scheduler import thing


def stored_state(policy, namespace=NAMESPACE):
    data = {STATE_KEY: base64.b64encode(pack(Memory(policy=policy))[0]).decode()}
    return thing("ConfigMap", STATE_NAME, namespace=namespace, binaryData=data)
