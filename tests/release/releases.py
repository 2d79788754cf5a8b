"""The pinned releases, oldest first. Each has a folder here with what it stored, and the programs of its manual."""

from pathlib import Path

RELEASES = ("7aee0fa", "7186f06")


def folder_of(release):
    return Path(__file__).with_name(release)
