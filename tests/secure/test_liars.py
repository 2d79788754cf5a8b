from random import Random

import pytest

from fltom.secure import liars
from fltom.secure.dealing import SUSPECT, dealt
from fltom.secure.liars import Case, Result


def played(clients, lying, rounds, seed, *, false_alarms=0.0, start=1):
    """Group testing alone. Returns those who were named, and the last round's groups."""
    random, names, results = Random(seed), list(map(str, range(clients))), []
    for round in range(1, rounds + 1):
        cases = liars.cases(results)
        admitted = {name: case.probability for name in names if not (case := cases.get(name, Case())).is_named}
        groups = dealt(admitted, 4, random.randrange(10**9))
        for group in groups:
            has_liar = round >= start and min(map(int, group)) < lying
            results.append(Result(round, group, has_liar or random.random() < false_alarms))
        results = liars.recent(results)
    return {int(name) for name, case in liars.cases(results).items() if case.is_named}, results


@pytest.mark.parametrize(("clients", "lying", "start"), [(30, 6, 1), (12, 1, 1), (10, 2, 1), (20, 2, 16)])
def test_nine_liars_of_ten_are_named_within_ten_rounds_and_hardly_anyone_else(clients, lying, start, seed):
    runs = [played(clients, lying, start + 9, 100 * seed + run, false_alarms=0.01, start=start)[0] for run in range(20)]
    assert sum(client < lying for named in runs for client in named) >= 0.9 * 20 * lying
    assert sum(client >= lying for named in runs for client in named) < 0.02 * 20 * (clients - lying)


def test_where_every_group_fails_nobody_is_named(seed):
    assert played(13, 0, 25, seed, false_alarms=1)[0] == set()


def test_a_liar_stays_named_and_the_record_stays_small(seed):
    named, results = played(13, 1, 60, seed)
    assert named == {0} and len(results) <= 13 * liars.KEPT / 2


def test_forgetting_a_liar_does_not_blame_its_company(seed):
    cases = liars.cases(liars.without(played(13, 1, 8, seed)[1], "0"))
    assert max(case.probability for case in cases.values()) <= liars.PRIOR


@pytest.mark.parametrize("count", [3, 4, 7, 8, 30, 1000])
def test_everyone_is_dealt_once_and_most_of_the_cleared_keep_to_themselves(count, seed):
    probabilities = {str(client): 0.25 if client % 5 == 0 else 0.01 for client in range(count)}
    groups = dealt(probabilities, 4, seed)
    assert sorted(client for group in groups for client in group) == sorted(probabilities) * (count >= 4)
    assert len(groups) == count // 4 and all(len(group) >= 4 for group in groups)
    apart = [group for group in groups if max(map(probabilities.get, group)) < SUSPECT]
    assert count < 30 or sum(map(len, apart)) >= count / 2
