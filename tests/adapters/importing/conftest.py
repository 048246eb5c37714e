import json

import pytest

from apportion.adapters.importing import import_policy


@pytest.fixture
def run(tmp_path):
    def imported(*objects):
        (tmp_path / "in.json").write_text(json.dumps({"kind": "List", "items": objects}))
        return import_policy([tmp_path / "in.json"])

    return imported
