"""What the enrolment webhook answers. tests/kube has the real API server call it."""

import base64
import json

import msgspec
import pytest

from apportion.service.kube.enrolment import EnrolmentServer, answer
from apportion.spec.errors import InputError


def _response(**spec):
    review = {"request": {"uid": "7", "object": {"spec": spec}}}
    return json.loads(answer(json.dumps(review).encode()))["response"]


def test_only_the_default_scheduler_is_replaced():
    patch = json.loads(base64.b64decode(_response(schedulerName="default-scheduler")["patch"]))
    assert patch == [{"op": "add", "path": "/spec/schedulerName", "value": "apportion"}]
    assert _response(schedulerName="volcano") == {"uid": "7", "allowed": True}


@pytest.mark.parametrize("body", [b"", b"[]", b'{"request": {"uid": "7", "object": null}}'])
def test_what_is_no_review_gets_no_verdict(body):
    with pytest.raises(msgspec.DecodeError):
        answer(body)


@pytest.mark.parametrize("files", [(), ("tls.crt", "tls.key")])
def test_a_missing_or_damaged_certificate_is_bad_input(tmp_path, files):
    for name in files:
        (tmp_path / name).write_text("damaged")
    with pytest.raises(InputError, match="holds no usable"):
        EnrolmentServer("127.0.0.1", 0, tmp_path)
