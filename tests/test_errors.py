import pytest

from recsys.errors import CrossloopError


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://app:s3cret@db/runs", "postgresql://app:***@db/runs"),
        ("http://app:p@ss/w:rd@host:5000", "http://app:***@host:5000"),
        (
            "postgresql://db/runs?user=a&password=s3cret&x=1",
            "postgresql://db/runs?user=a&password=***&x=1",
        ),
        ("http://host:5000/path", "http://host:5000/path"),
    ],
)
def test_messages_hide_passwords(uri, shown):
    assert str(CrossloopError(f"at {uri} now")) == f"at {shown} now"
