"""The life cycle of a task and its lease, as a table. A gang's tasks each go through it."""

from collections.abc import Mapping
from enum import StrEnum


class Phase(StrEnum):
    NEW = "new"
    PENDING = "pending"
    PROMISED = "promised"
    RUNNING = "running"
    UNKNOWN = "unknown"  # Its holder is silent or its node is lost. It may still be running.
    STOPPING = "stopping"  # Evicted: it will wait again.
    OVERDUE = "overdue"  # Told to stop at its maximum runtime.
    CANCELLING = "cancelling"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Trigger(StrEnum):
    SUBMIT = "submit"
    PROMISE = "promise"
    WITHDRAW = "withdraw"
    START = "start"
    RENEW = "renew"
    STOP = "stop"
    TIME_OUT = "time out"
    RELEASE = "release"
    FINISH = "finish"
    FAIL = "fail"
    RETRY = "retry"
    GIVE_UP = "give up"
    CANCEL = "cancel"
    HOLDER_UNKNOWN = "holder unknown"
    LEASE_EXPIRED = "lease expired"
    NODE_LOST = "node lost"
    POLICY_CHANGED = "policy changed"
    LEADER_CHANGED = "leader changed"


WAITING = (Phase.PENDING, Phase.PROMISED)
LEAVING = (Phase.STOPPING, Phase.OVERDUE, Phase.CANCELLING)
LEASED = (Phase.RUNNING, Phase.UNKNOWN, *LEAVING)
FINAL = (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)

_P, _T = Phase, Trigger
_ACTIVE = (_P.RUNNING, _P.UNKNOWN)
_GONE = (_T.RELEASE, _T.LEASE_EXPIRED)

# Each row: from any of these phases, on any of these triggers, to this phase (None: stay).
_ROWS: tuple[tuple[tuple[Phase, ...], tuple[Trigger, ...], Phase | None], ...] = (
    ((_P.NEW,), (_T.SUBMIT,), _P.PENDING),
    (WAITING, (_T.PROMISE,), _P.PROMISED),
    ((_P.PROMISED,), (_T.WITHDRAW,), _P.PENDING),
    (WAITING, (_T.START,), _P.RUNNING),
    (WAITING, (_T.CANCEL,), _P.CANCELLED),
    (_ACTIVE, (_T.RENEW,), _P.RUNNING),
    (_ACTIVE, (_T.HOLDER_UNKNOWN, _T.NODE_LOST), _P.UNKNOWN),
    (_ACTIVE, (_T.STOP,), _P.STOPPING),
    (_ACTIVE, (_T.TIME_OUT,), _P.OVERDUE),
    ((*_ACTIVE, _P.STOPPING, _P.OVERDUE), (_T.CANCEL,), _P.CANCELLING),
    ((*_ACTIVE, _P.STOPPING), _GONE, _P.PENDING),
    ((_P.OVERDUE,), (*_GONE, _T.FAIL), _P.FAILED),
    ((_P.CANCELLING,), (*_GONE, _T.FINISH, _T.FAIL), _P.CANCELLED),
    ((*_ACTIVE, _P.STOPPING, _P.OVERDUE), (_T.FINISH,), _P.SUCCEEDED),
    (_ACTIVE, (_T.FAIL,), _P.FAILED),
    ((_P.STOPPING,), (_T.FAIL,), _P.PENDING),  # Being stopped is no fault of the task.
    (_ACTIVE, (_T.RETRY,), _P.PENDING),
    ((*_ACTIVE, _P.STOPPING), (_T.GIVE_UP,), _P.FAILED),
    (LEAVING, (_T.RENEW, _T.NODE_LOST), None),
    ((*WAITING, *LEASED), (_T.POLICY_CHANGED, _T.LEADER_CHANGED), None),
)

TRANSITIONS: Mapping[tuple[Phase, Trigger], Phase] = {
    (phase, trigger): target or phase
    for phases, triggers, target in _ROWS
    for phase in phases
    for trigger in triggers
}
