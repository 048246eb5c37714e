"""The story that a failed check of `apportion.api.testing` tells."""

import pytest


def story_of(check, *arguments, **options):
    with pytest.raises(AssertionError) as failure:
        check(*arguments, **options)
    print(failure.value)
    return [line.strip() for line in str(failure.value).split("\n\n")[1].splitlines()]
