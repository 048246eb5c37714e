import json

import pytest

from apportion.adapters.policy.editing import edit_text
from apportion.spec.output.mend import Edit

LIMIT = Edit(path=("tenants", "a", "limit", "cpu"), before=None, after=1500)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("  a: {limit: {cpu:   9}}  # é\n", "  a: {limit: {cpu:   1500m}}  # é\n"),
        ("  # é\n  a: {limit: {'cpu': '9'}}", "  # é\n  a: {limit: {'cpu': '1500m'}}"),
        ("  a: {limit: {pods: 9,}}", "  a: {limit: {pods: 9, cpu: 1500m,}}"),
        ("  a: {}", "  a: {limit: {cpu: 1500m}}"),
        ("  a:\n  b:\n", "  a: {limit: {cpu: 1500m}}\n  b:\n"),
        (
            "  a:\n    classes:\n    - x  # Why.\n\n  # Next.\n  b: {}\n",
            "  a:\n    classes:\n    - x  # Why.\n    limit: {cpu: 1500m}\n\n  # Next.\n  b: {}\n",
        ),
        (
            "  a:\r\n    limit:\r\n       pods: 9\r\n",
            "  a:\r\n    limit:\r\n       pods: 9\r\n       cpu: 1500m\r\n",
        ),
        (
            "  b: {limit: &s {cpu: 9, pods: 2}}\n  a: {limit: *s}",
            "  b: {limit: &s {cpu: 9, pods: 2}}\n  a: {limit: {cpu: 1500m, pods: 2}}",
        ),
        (
            "  b: &s {limit: {pods: 2}}\n  a: {<<: *s}",
            "  b: &s {limit: {pods: 2}}\n  a: {<<: *s, limit: {pods: 2, cpu: 1500m}}",
        ),
    ],
)
def test_only_the_amount_changes(before, after):
    start = "version: 1\ntenants:\n"
    assert edit_text(start + before, [LIMIT]) == start + after


def test_json_stays_json():
    text = json.dumps({"version": 1, "tenants": {"a": {"weight": 2}}}, indent=2)
    pods = Edit(path=("tenants", "a", "limit", "pods"), before=None, after=3)
    terms = json.loads(edit_text(text, [LIMIT, pods]))["tenants"]["a"]
    assert terms == {"weight": 2, "limit": {"cpu": "1500m", "pods": 3}}
