"""What a node offers, and how it describes itself to the server."""

import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from apportion.adapters.machine import discovery
from apportion.service.wire.agent import NodeReport
from apportion.spec.errors import InputError
from apportion.spec.model.amounts import CPU

GPU = "nvidia.com/gpu"
PRESSURE_LIMITS = {"memory.full": 10.0, "io.full": 80.0}  # Busy CPUs are what a cluster is for.

_PORTS = 4


@dataclass(frozen=True, kw_only=True)
class Offer:
    name: str
    resources: dict[str, int]
    labels: dict[str, str]
    devices: tuple[str, ...]  # What CUDA_VISIBLE_DEVICES may hold.


def survey(
    name: str, resources: Mapping[str, int], labels: Mapping[str, str], visible: str | None
) -> Offer:
    """What is found, under what is given. `visible` is this process's CUDA_VISIBLE_DEVICES."""
    try:
        gpus = discovery.gpus(visible)
    except discovery.GpuError as error:
        if GPU not in resources:
            fix = f"mend the driver, or give --resources {GPU}=0"
            raise InputError("", f"NVML cannot list the GPUs: {error}", fix=fix) from error
        gpus = []
    found = {CPU: discovery.millicores(), "memory": discovery.memory_bytes(), GPU: len(gpus)}
    amounts = {key: amount for key, amount in {**found, **resources}.items() if amount}
    count = amounts.get(GPU, 0)
    if gpus:  # By UUID, since CUDA and NVML number them differently.
        devices = [gpu.uuid for gpu in gpus]
    elif visible:
        devices = list(dict.fromkeys(filter(None, map(str.strip, visible.split(",")))))
    else:
        devices = [str(number) for number in range(min(count, 1024))]
    if count > len(devices):
        cause = f"{count} GPUs are more than the {len(devices)} that this agent can hand out"
        raise InputError("", cause, field="--resources")
    products = {gpu.product for gpu in gpus[:count]}
    product = {f"{GPU}.product": products.pop()} if len(products) == 1 else {}
    return Offer(
        name=name, resources=amounts, labels=product | dict(labels), devices=tuple(devices[:count])
    )


class Reporter:
    def __init__(self, offer: Offer, address: str | None, limits: Mapping[str, float]) -> None:
        self._offer, self._address, self._limits = offer, address, limits
        self._pressure: str | None = None

    def pressure(self, stalls: Mapping[str, float]) -> str | None:
        """It begins at a limit, and lasts until every stall is below half of its own."""
        over = [key for key, limit in self._limits.items() if stalls.get(key, -1) >= limit]
        if over and not self._pressure:
            key = over[0]
            self._pressure = f"{key} stalls reached {stalls[key]:g}%, past {self._limits[key]:g}%"
        elif all(stalls.get(key, -1) < limit / 2 for key, limit in self._limits.items()):
            self._pressure = None
        return self._pressure

    def report(self, server: tuple[str, int], trouble: str | None) -> NodeReport:
        if self._address is None:
            with suppress(OSError):
                self._address = _address_towards(*server)
        return NodeReport(
            name=self._offer.name,
            resources=self._offer.resources,
            labels=self._offer.labels,
            address=self._address or socket.gethostname(),
            ports=_free_ports(),
            pressure=self.pressure(discovery.stalls()) or trouble,
        )


def _address_towards(host: str, port: int) -> str:
    """Connecting a datagram socket picks a route, and sends nothing."""
    family, kind, _, _, target = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])


def _free_ports() -> tuple[int, ...]:
    ports = []
    with ExitStack() as stack, suppress(OSError):
        for _ in range(_PORTS):
            probe = stack.enter_context(socket.socket())
            probe.bind(("", 0))
            ports.append(probe.getsockname()[1])
    return tuple(ports)
