"""A release's `public.txt` never changes. What has become public since then is in `added.txt`."""

from pathlib import Path

from surface import surface

HERE = Path(__file__).parent


def listed(pattern):
    return {line for path in HERE.glob(pattern) for line in path.read_text("utf-8").splitlines()}


def test_all_that_was_released_is_still_there_and_all_that_is_new_is_listed():
    found, released = surface(), listed("*/public.txt")
    assert len(released) >= 700 and sorted(released - found) == []
    assert found - released == listed("added.txt")
