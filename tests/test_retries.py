from unittest.mock import Mock

import pytest

from recsys import retries


def retried(action):
    return retries.retried(action, lambda error: not isinstance(error, KeyError))


@pytest.fixture(autouse=True)
def two_short_waits(monkeypatch):
    monkeypatch.setattr(retries, "WAITS", (0, 0))


def test_a_passing_failure_is_tried_again():
    assert retried(Mock(side_effect=[OSError(), OSError(), "done"])) == "done"


@pytest.mark.parametrize(("error", "tries"), [(OSError, 3), (KeyError, 1), (KeyboardInterrupt, 1)])
def test_a_failure_that_lasts_is_raised_as_it_is(error, tries):
    action = Mock(side_effect=error)
    with pytest.raises(error):
        retried(action)
    assert action.call_count == tries
