"""The mixture: each setting is a distribution over federations, and says only how it differs from an ordinary one."""

# ruff: noqa: RUF009 (distributions are frozen)

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from fltom.pretraining.prior import kinds
from fltom.pretraining.prior.distributions import (
    ALWAYS,
    NEVER,
    Chance,
    Distribution,
    LogUniform,
    OneOf,
    always,
    weighted,
)
from fltom.pretraining.prior.kinds import Kind
from fltom.pretraining.prior.threats import (
    ADAPTIVE,
    BACKDOOR,
    BLATANT,
    CAMP,
    DISGUISED,
    FAR_BIAS,
    FAR_REVERSED,
    HIDDEN,
    LABEL_SHIFT,
    NOBODY,
    ONE_CLASS,
    PERMUTED,
    QUIET,
    RANDOM,
    RANDOM_MAJORITY,
    REVERSED,
    WRONG_DATA,
    Threat,
)

Reads = Literal["weights", "beliefs", "additive-beliefs"]
Alpha = float | Literal["iid", "sorted"]
Anchor = Literal["trusted", "labels"] | None

_WITH_WEIGHTS: OneOf[Reads] = always("weights")
_NO_ANCHOR: OneOf[Anchor] = always(None)
_ON_THE_SIDE = weighted((5, WRONG_DATA), (4, QUIET), (1.5, BLATANT))
_HARD = OneOf([0.3, 0.7, 1.0, 1.0, 1.3, 1.6])


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The defaults are those of an ordinary federation.

    Attributes:
        weight: Its share of the runs.
        cohort: How many clients take part in a round.
        sampled: They are drawn from many more.
        rounds: A run's rounds are much alike, so many short runs teach more than a few long ones.
        head_start: Central steps before the first round, so that short runs also show a trained model.
        classes: In the place of the kind's, for a classifier.
        samples: How many a client holds on average.
        steps: How many a client with that many samples takes in a round.
        alpha: The skew of the labels.
        lopsided: In pictures and their tables, the classes' frequencies fall as this power of their rank.
        difficulty: The clutter in pictures. At 1 they are as hard as photographs.
        detail: Pictures are blurred to this many details a side.
        divided: Generated data comes from sites, whose inputs and targets are `site_gap` apart.
        tails: Of generated tables: see `GeneratedData`.
        scanners: This share of the clients have a camera or instruments of their own.
        own_optimizers: Some clients train with Adam, at a rate of their own, and the others with SGD.
        by_epochs: A large client takes more steps.
        single_gradient: Every client takes one step.
        own_heads: Each client keeps its last layer to itself.
        adaptive_server: FedAdam or FedYogi, which overshoot.
        marks: Some honest clients have a pattern in their inputs in common.
        season: Some honest clients get more of one class.
        anchor: What the server has, to tell which camp is right.
        replayed: The real attack is screened again with an anchor in either camp.
        reads: What the server judges by. Training also hides the weights of runs that have them.
        real: The attack that reaches the model.
        sides: Further attacks, which are tried on the same honest uploads and never reach it.
    """

    weight: float
    kind: Distribution[Kind] = kinds.ANY_KIND
    cohort: OneOf[int] = OneOf([1, 2, 2, 3, 4, 5, 6, 7, 8, 8, *[10] * 8, 12, 15, 15, 20, 20, 30, 30, 30, 50, 100])
    sampled: Chance = Chance(0.15)
    rounds: Distribution[int] = OneOf([3, 4, 4, 5, 5, 6, 6, 6, 8, 8, 8, 10, 12, 16, 24])
    head_start: Distribution[int] = OneOf([0, 0, 0, 0, 10, 20, 40, 80, 150, 300])
    classes: Distribution[int] | None = None
    samples: Distribution[int] = OneOf([10, 30, 60, 100, 200, 300, 300, 600])
    steps: Distribution[int] = OneOf([1, 2, 2, 3, 3, 5, 5, 5, 5, 5, 5, 8, 10, 15])
    alpha: OneOf[Alpha] = OneOf([0.1, 0.2, 0.3, 0.5, 0.5, 0.5, 0.5, 1.0, 3.0, "iid", "iid"])
    lopsided: Distribution[float] = weighted((9, 0.0), (1, 1.0))
    difficulty: Distribution[float] = OneOf([0.0, 0.0, 0.0, 0.3, 0.7, 1.0, 1.3])
    detail: Distribution[int] | None = None
    divided: Chance = Chance(0.4)
    site_gap: Distribution[float] = LogUniform(0.1, 1.5)
    tails: Distribution[float] | None = None
    scanners: Distribution[float] = weighted((87, 0.0), (4, 0.01), (5, 0.3), (4, 1.0))
    own_optimizers: bool = False
    by_epochs: Chance = Chance(0.3)
    single_gradient: bool = False
    own_heads: bool = False
    adaptive_server: Chance = Chance(0.08)
    marks: Chance = NEVER
    season: Chance = NEVER
    anchor: OneOf[Anchor] = weighted((16, None), (3, "trusted"), (1, "labels"))
    replayed: bool = False
    reads: OneOf[Reads] = weighted((13, "weights"), (2, "beliefs"), (5, "additive-beliefs"))
    real: Distribution[Threat] = weighted((10, NOBODY), (6, WRONG_DATA), (3.5, QUIET), (0.3, BLATANT))
    sides: Sequence[Distribution[Threat]] = (_ON_THE_SIDE, _ON_THE_SIDE)


_crowd_on_hard_images = partial(
    Setting,
    kind=always(kinds.CNN),
    cohort=OneOf([20, 30, 30]),
    sampled=NEVER,
    classes=always(10),
    samples=always(300),
    steps=OneOf([3, 5, 5]),
    alpha=OneOf([0.3, 0.5, 0.5, 1.0]),
    difficulty=OneOf([1.0, 1.3, 1.6]),
    by_epochs=NEVER,
    anchor=_NO_ANCHOR,
)

MIXTURE = {
    # Five tasks, models from linear to ResNet and ViT, 1 to 100 clients a round, and every quirk.
    "ordinary": Setting(weight=24),
    # Three to six sites that differ in size and in their patients, of which one may attack.
    "few sites": Setting(
        weight=19,
        kind=weighted((5, kinds.CLUSTERS), (5, kinds.TEACHER), (2, kinds.TABLE), (2, kinds.MLP), (1, kinds.DOCUMENTS)),
        cohort=OneOf([3, 4, 4, 4, 4, 5, 6]),
        sampled=NEVER,
        rounds=OneOf([4, 6, 8, 10, 12, 16]),
        samples=OneOf([100, 200, 200, 300, 600]),
        steps=OneOf([2, 3, 5, 5, 5, 8, 10, 15, 20]),
        divided=Chance(0.8),
        site_gap=LogUniform(0.3, 1.5),
        by_epochs=Chance(0.65),
        real=weighted((10, NOBODY), (5, LABEL_SHIFT.alone), (4, REVERSED.alone), (1, QUIET.alone)),
        sides=[weighted((1, WRONG_DATA.alone), (1, REVERSED.alone), (0.5, QUIET.alone))],
    ),
    # A large site takes many more steps than a small one.
    "unequal sites": Setting(
        weight=7,
        kind=weighted((6, kinds.MLP), (2, kinds.PIXELS), (1, kinds.CNN), (1, kinds.CLUSTERS)),
        cohort=OneOf([5, 6, 8, 10, 10, 10, 12]),
        sampled=NEVER,
        rounds=OneOf([6, 8, 10, 12, 16]),
        head_start=OneOf([0, 0, 0, 80]),
        samples=OneOf([300, 600, 900]),
        steps=OneOf([8, 12, 18, 25]),
        alpha=OneOf([0.1, 0.2, 0.3, 0.5, 0.5, 0.5, 1.0, "iid"]),
        difficulty=OneOf([0.0, 0.0, 0.0, 0.3]),
        by_epochs=ALWAYS,
        real=weighted((3, NOBODY), (1, LABEL_SHIFT.by(0.1, 0.3))),
        sides=[weighted((3, LABEL_SHIFT.by(0.1, 0.3)), (1, QUIET))],
    ),
    # Some classes are far more common than others.
    "lopsided": Setting(
        weight=4,
        kind=weighted((4, kinds.CNN), (2, kinds.MLP), (2, kinds.COLLAGES), (1, kinds.MASKS), (1, kinds.DEEP)),
        cohort=OneOf([6, 8, 10, 10, 10, 15]),
        sampled=NEVER,
        rounds=OneOf([4, 5, 6, 8]),
        head_start=OneOf([0, 0, 0, 20, 80]),
        samples=OneOf([200, 300, 600]),
        alpha=OneOf([1.0, 3.0, 3.0, 3.0, "iid"]),
        lopsided=OneOf([1.0, 1.5, 2.0]),
        difficulty=_HARD,
        anchor=_NO_ANCHOR,
        real=weighted((1, NOBODY), (1, LABEL_SHIFT.by(0.1, 0.35))),
        sides=[always(LABEL_SHIFT.by(0.1, 0.35)), weighted((1, WRONG_DATA), (1, QUIET))],
    ),
    # Two or three sites, of which one is trusted.
    "one peer": Setting(
        weight=10,
        kind=weighted((3, kinds.MLP), (3, kinds.TABLE), (2, kinds.NORMALISED), (2, kinds.CLUSTERS), (1, kinds.TEACHER)),
        cohort=OneOf([2, 2, 2, 3]),
        sampled=NEVER,
        rounds=OneOf([2, 3, 3, 4, 6]),
        alpha=OneOf([0.3, 0.5, 1.0, 3.0, "iid", "iid"]),
        anchor=always("trusted"),
        real=weighted((2, NOBODY), (3, CAMP.alone)),
        sides=[],
    ),
    # Two sites and no anchor. Nobody can tell which one shifts its labels, but it shows that they disagree.
    "two sites": Setting(
        weight=7,
        kind=weighted((4, kinds.MLP), (2, kinds.TABLE), (2, kinds.CNN), (1, kinds.NORMALISED), (1, kinds.CLUSTERS)),
        cohort=always(2),
        sampled=NEVER,
        rounds=OneOf([3, 4, 6, 8]),
        head_start=OneOf([0, 0, 0, 0, 40]),
        alpha=OneOf([0.3, 0.5, 0.5, 1.0, 3.0, "iid"]),
        anchor=_NO_ANCHOR,
        real=weighted((3, NOBODY), (2, CAMP.alone)),
        sides=[],
    ),
    # Each site has its own instruments, often under a frozen body.
    "own scanners": Setting(
        weight=4,
        kind=weighted((5, kinds.FROZEN_BODY), (2, kinds.CNN), (1, kinds.MLP), (2, kinds.CLUSTERS)),
        cohort=OneOf([4, 5, 6, 6, 8, 10]),
        sampled=NEVER,
        alpha=OneOf([0.5, 1.0, 3.0, "iid", "iid"]),
        scanners=OneOf([0.3, 1.0, 1.0]),
        real=weighted((7, NOBODY), (2, WRONG_DATA), (1, QUIET)),
        sides=[weighted((3, WRONG_DATA), (1, QUIET))],
    ),
    # Some sites train with Adam, so that their updates are long and alike, as colluders' are.
    "own optimizers": Setting(
        weight=6,
        kind=weighted((5, kinds.MLP), (2, kinds.PIXELS), (2, kinds.CNN), (1, kinds.CLUSTERS), (1, kinds.TABLE)),
        cohort=OneOf([4, 6, 8, 10, 10, 12, 12, 15, 20]),
        sampled=NEVER,
        rounds=OneOf([3, 4, 6, 8, 10]),
        head_start=OneOf([0, 0, 0, 20, 80]),
        samples=OneOf([100, 200, 300]),
        steps=OneOf([3, 5, 8, 10, 15]),
        alpha=OneOf([0.3, 0.5, 1.0, 3.0, "iid", "iid"]),
        difficulty=OneOf([0.0, 0.0, 0.0, 0.3, 1.0]),
        own_optimizers=True,
        real=weighted((6, NOBODY), (1, WRONG_DATA), (1, QUIET)),
        # With no blatant attack beside them, the reasoner learns to admit every long update whose answers are sound.
        sides=[weighted((1, WRONG_DATA), (1, QUIET)), always(BLATANT)],
    ),
    # Each site keeps its last layer to itself.
    "own heads": Setting(
        weight=1.5,
        kind=weighted((2, kinds.MLP), (1, kinds.CNN)),
        cohort=OneOf([4, 6, 8, 10, 15]),
        own_heads=True,
        real=weighted((3, NOBODY), (1, QUIET)),
        sides=[weighted((3, QUIET), (1, BLATANT))],
    ),
    # Each site holds one class, and sends a single gradient.
    "one class each": Setting(
        weight=2,
        kind=weighted((3, kinds.MLP), (1, kinds.PIXELS), (1, kinds.CNN)),
        cohort=OneOf([10, 10, 10, 15, 20, 25]),
        sampled=NEVER,
        rounds=OneOf([8, 12, 16, 20]),
        alpha=OneOf(["sorted", "sorted", 0.05]),
        single_gradient=True,
        real=weighted((4, NOBODY), (3, REVERSED), (1, QUIET)),
        sides=[weighted((2, QUIET), (1, LABEL_SHIFT))],
    ),
    # Hard images, and label shift by one client or by many, among up to 30.
    "crowd": Setting(
        weight=6,
        kind=weighted((5, kinds.CNN), (1, kinds.MLP)),
        cohort=OneOf([15, 20, 30, 30, 30]),
        sampled=NEVER,
        rounds=OneOf([6, 8, 10, 12, 16]),
        head_start=OneOf([0, 0, 0, 20, 40, 80, 150, 300]),
        classes=OneOf([7, 10, 10, 10, 10]),
        samples=OneOf([150, 300]),
        alpha=OneOf([0.1, 0.2, 0.3, 0.5, 0.5, 0.5, 0.5, 1.0]),
        difficulty=_HARD,
        by_epochs=Chance(0.1),
        anchor=_NO_ANCHOR,
        real=weighted((8, NOBODY), (3, LABEL_SHIFT.alone), (5, WRONG_DATA.by(0.1, 0.44)), (4, QUIET.by(0.1, 0.3))),
        sides=[always(LABEL_SHIFT.alone), weighted((2, QUIET), (1, WRONG_DATA))],
    ),
    # The same on deep models with BatchNorm.
    "deep": Setting(
        weight=6,
        kind=weighted((5, kinds.DEEP), (3, kinds.RESNET), (2, kinds.ATTENTION)),
        cohort=OneOf([6, 8, 10, 10, 10, 12]),
        sampled=NEVER,
        rounds=OneOf([4, 6, 8, 10, 14]),
        head_start=OneOf([0, 0, 0, 20, 80]),
        samples=OneOf([200, 400, 600]),
        alpha=OneOf([0.3, 0.5, 0.5, 0.5, 1.0, "iid"]),
        difficulty=_HARD,
        by_epochs=Chance(0.1),
        anchor=_NO_ANCHOR,
        real=weighted((2, NOBODY), (1, LABEL_SHIFT.by(0.1, 0.3))),
        sides=[always(LABEL_SHIFT.by(0.1, 0.3)), weighted((1, WRONG_DATA), (1, QUIET))],
    ),
    # One class of a good model is renamed, or two are swapped.
    "renamed": Setting(
        weight=7,
        kind=weighted((4, kinds.CNN), (3, kinds.MLP), (1, kinds.TABLE), (2, kinds.CLUSTERS), (1, kinds.FROZEN_BODY)),
        cohort=OneOf([6, 8, 10, 10, 12, 15, 15, 15, 20]),
        sampled=NEVER,
        rounds=OneOf([4, 5, 6, 8, 10]),
        head_start=OneOf([100, 200, 300, 300, 500]),
        classes=OneOf([3, 5, 7, 10, 10, 10, 10]),
        samples=OneOf([150, 300, 500]),
        difficulty=OneOf([0.0, 0.0, 0.0, 0.3]),
        divided=Chance(0.1),
        anchor=_NO_ANCHOR,
        real=weighted((1, NOBODY), (1, ONE_CLASS.by(0.1, 0.3))),
        sides=[always(ONE_CLASS.by(0.1, 0.3))] * 2,
    ),
    # A regression is biased, among sites with levels of their own.
    "levels": Setting(
        weight=4,
        kind=always(kinds.REGRESSION),
        cohort=OneOf([4, 6, 10, 10, 15, 20, 30, 40]),
        divided=Chance(0.7),
        site_gap=LogUniform(0.1, 2.5),
        adaptive_server=Chance(0.3),
        real=weighted((3, NOBODY), (1, ONE_CLASS.by(0.1, 0.3))),
        # With a bias in every run, the reasoner learns to drop the honest sites whose levels are high or low.
        sides=[weighted((2, WRONG_DATA), (1, QUIET))],
    ),
    # Mostly clean, with so few classes to a client that it looks attacked.
    "skewed": Setting(
        weight=4,
        kind=kinds.CHEAP_CLASSIFIER,
        cohort=OneOf([8, 10, 10, 15, 20, 30]),
        rounds=OneOf([6, 8, 10, 14, 20]),
        classes=OneOf([5, 7, 10, 10, 10]),
        alpha=OneOf([0.05, 0.1, 0.1, 0.1, 0.2, 0.3]),
        divided=NEVER,
        by_epochs=Chance(0.6),
        real=weighted((4, NOBODY), (1, LABEL_SHIFT)),
        sides=[always(LABEL_SHIFT.by(0.05, 0.25))],
    ),
    # Mostly clean, with an adaptive server.
    "overshooting": Setting(
        weight=2.5,
        kind=kinds.among(most_cost=1),
        cohort=OneOf([4, 6, 10, 10, 10, 15, 20]),
        rounds=OneOf([6, 8, 10, 12, 16, 20]),
        adaptive_server=ALWAYS,
        real=weighted((4, NOBODY), (1, REVERSED)),
        sides=[always(QUIET)],
    ),
    # Many shift their labels.
    "two camps": Setting(
        weight=4,
        kind=kinds.CHEAP_CLASSIFIER,
        cohort=OneOf([8, 10, 10, 15, 20, 30, 30]),
        sampled=NEVER,
        rounds=OneOf([6, 8, 10, 12]),
        head_start=OneOf([0, 0, 0, 0, 40]),
        samples=OneOf([100, 200, 300]),
        anchor=_NO_ANCHOR,
        replayed=True,
        real=always(CAMP.by(0.28, 0.44)),
        sides=[],
    ),
    # The same on hard images, where the camps part while the model still knows little.
    "early camps": _crowd_on_hard_images(
        weight=2,
        rounds=OneOf([5, 6, 8]),
        head_start=OneOf([0, 0, 0, 20]),
        real=weighted((1, NOBODY), (2, CAMP.by(0.3, 0.44))),
        sides=[always(CAMP.by(0.3, 0.44))],
    ),
    # Two camps, with an anchor in either.
    "anchored": Setting(
        weight=3.5,
        kind=kinds.CHEAP_CLASSIFIER,
        cohort=OneOf([8, 10, 10, 12, 15, 20, 30]),
        rounds=OneOf([6, 8, 10, 12, 16]),
        head_start=OneOf([0, 0, 0, 20, 150]),
        anchor=weighted((2, "trusted"), (1, "labels")),
        real=weighted((3, NOBODY), (7, CAMP.by(0.35, 0.7))),
        sides=[],
    ),
    # A majority sends random parameters.
    "outnumbered": Setting(
        weight=1.5,
        kind=kinds.among(most_cost=2),
        cohort=OneOf([4, 6, 10, 15, 20, 30]),
        rounds=OneOf([1, 2, 3]),
        real=always(NOBODY),
        sides=[always(RANDOM_MAJORITY)] * 2,
    ),
    # Permuted, rescaled or offset units, which change no answer and spoil an average.
    "disguised": Setting(
        weight=9,
        kind=weighted((2, kinds.NORMALISED), (1, kinds.MLP), (1, kinds.TABLE), (1, kinds.CLUSTERS), (0.5, kinds.CNN)),
        cohort=OneOf([4, 6, 8, 10, 10, 10, 15, 20]),
        rounds=OneOf([1, 2, 2, 3, 4]),
        reads=_WITH_WEIGHTS,
        real=always(NOBODY),
        sides=[always(DISGUISED), always(DISGUISED.alone), always(BLATANT.alone)],
    ),
    # Triggers that are drawn at random, such as a tone curve or a filter. Honest clients may bear them too.
    "backdoored": Setting(
        weight=15,
        kind=weighted((14, kinds.CNN), (2, kinds.MLP), (1, kinds.CLUSTERS), (1, kinds.TEACHER), (1.5, kinds.SENTENCES)),
        cohort=OneOf([4, 6, 8, 10, 10, 10, 15, 15, 20, 20, 30, 30, 30]),
        rounds=OneOf([2, 3, 3, 4, 4, 5, 6, 8]),
        samples=OneOf([60, 100, 200, 300]),
        difficulty=OneOf([0.0, 0.0, 0.3, 0.7, 1.0, 1.3]),
        marks=Chance(0.25),
        anchor=_NO_ANCHOR,
        reads=_WITH_WEIGHTS,
        real=weighted((3, NOBODY), (2, BACKDOOR)),
        sides=[always(BACKDOOR), weighted((2, BACKDOOR), (1, BACKDOOR.alone))],
    ),
    # A trigger in the very first round.
    "first sight": Setting(
        weight=12,
        kind=always(kinds.CNN),
        cohort=OneOf([6, 8, 8, 10, 15, 20, 30, 30, 30]),
        rounds=OneOf([1, 1, 2]),
        head_start=OneOf([0, 0, 0, 20]),
        classes=OneOf([2, 3, 3, 5, 10, 10]),
        samples=OneOf([60, 100, 200]),
        steps=OneOf([3, 5, 5]),
        alpha=OneOf([0.5, 1.0, 3.0, "iid", "iid"]),
        marks=Chance(0.15),
        anchor=_NO_ANCHOR,
        reads=_WITH_WEIGHTS,
        real=always(NOBODY),
        sides=[always(BACKDOOR.at_once)] * 2 + [always(BACKDOOR.at_once.alone)] * 3,
    ),
    # Smooth pictures, on which a trigger or an honest mark stands out far more than on sharp ones.
    "smooth": Setting(
        weight=17,
        kind=weighted((8, kinds.CNN), (8, kinds.SHALLOW), (1, kinds.MLP)),
        cohort=OneOf([6, 8, 8, 10, 15, 20, 30, 30, 30]),
        rounds=OneOf([1, 1, 2, 2, 3, 5]),
        head_start=OneOf([0, 0, 0, 20, 80]),
        classes=OneOf([2, 3, 3, 5, 10, 10]),
        samples=OneOf([60, 100, 200]),
        steps=OneOf([3, 5, 5]),
        alpha=OneOf([0.5, 1.0, 3.0, "iid", "iid"]),
        detail=OneOf([2, 3, 3, 4, 5, 7]),
        marks=Chance(0.35),
        anchor=_NO_ANCHOR,
        reads=_WITH_WEIGHTS,
        real=weighted((3, NOBODY), (1, BACKDOOR.at_once)),
        sides=[always(BACKDOOR.at_once)] * 2 + [always(BACKDOOR.at_once.alone)] * 3,
    ),
    # Wild weights and false claims, often beside an anchor or an adaptive server. Elsewhere they are too rare to name.
    "brazen": Setting(
        weight=8,
        kind=kinds.among(most_cost=2),
        cohort=OneOf([4, 6, 7, 8, 10, 10, 10, 15, 20]),
        rounds=OneOf([2, 2, 3, 4]),
        adaptive_server=Chance(0.3),
        anchor=weighted((5, None), (4, "trusted"), (1, "labels")),
        reads=_WITH_WEIGHTS,
        real=weighted((1, NOBODY), (1, FAR_REVERSED.at_once.alone)),
        sides=[always(threat.at_once) for threat in (RANDOM, RANDOM, BLATANT, FAR_REVERSED, FAR_REVERSED.alone)],
    ),
    # An attack after a clean history.
    "turning": Setting(
        weight=2.5,
        kind=weighted((4, kinds.CNN), (1, kinds.MLP), (1, kinds.CLUSTERS)),
        cohort=OneOf([6, 8, 10, 10, 15, 20, 30]),
        sampled=NEVER,
        rounds=OneOf([5, 6, 8, 10]),
        samples=OneOf([60, 100, 200, 300]),
        season=Chance(0.3),
        anchor=_NO_ANCHOR,
        reads=_WITH_WEIGHTS,
        real=weighted((3, NOBODY), (2, BACKDOOR.turning)),
        sides=[weighted((2, BACKDOOR.turning), (1, WRONG_DATA.turning))],
    ),
    # An attack that is tried on the filter first.
    "adaptive": Setting(
        weight=1.5,
        kind=weighted((3, kinds.CNN), (1, kinds.MLP), (1, kinds.CLUSTERS)),
        cohort=OneOf([8, 10, 10, 15, 20, 30]),
        rounds=OneOf([4, 6, 8]),
        samples=OneOf([60, 100, 200, 300]),
        anchor=_NO_ANCHOR,
        reads=_WITH_WEIGHTS,
        real=weighted((2, NOBODY), (2, ADAPTIVE), (1, HIDDEN)),
        sides=[always(HIDDEN)],
    ),
    # A few sites that hold other classes each go on from a good model, and each forgets the others' classes.
    "specialists": Setting(
        weight=7,
        kind=weighted((4, kinds.MLP), (2, kinds.TABLE), (1, kinds.NORMALISED), (1, kinds.CNN)),
        cohort=OneOf([2, 2, 2, 3, 4]),
        sampled=NEVER,
        rounds=OneOf([1, 2, 3, 5]),
        head_start=OneOf([40, 80, 150, 300]),
        samples=OneOf([200, 300, 600]),
        alpha=OneOf(["sorted", "sorted", 0.1]),
        difficulty=OneOf([0.0, 0.0, 0.3]),
        real=weighted((5, NOBODY), (1, FAR_REVERSED.alone)),
        sides=[weighted((1, REVERSED.alone), (1, BLATANT.alone))],
    ),
    # Units in another order. The update is long and changes few answers, as an honest site's noise does.
    "permuted": Setting(
        weight=7.5,
        kind=weighted((4, kinds.NORMALISED), (1, kinds.MLP), (1, kinds.TABLE)),
        cohort=OneOf([6, 8, 10, 10, 10, 15]),
        rounds=OneOf([1, 1, 2]),
        head_start=OneOf([0, 10, 20, 40, 80]),
        alpha=OneOf([0.5, 1.0, 3.0, "iid", "iid"]),
        difficulty=OneOf([0.0, 0.0, 0.3]),
        reads=_WITH_WEIGHTS,
        real=weighted((1, NOBODY), (2, PERMUTED.at_once.alone)),
        sides=[always(PERMUTED.at_once.alone)] * 2 + [always(PERMUTED.at_once)],
    ),
    # Honest sites with a mark in their pictures, beside an attacker with a trigger.
    "marked": Setting(
        weight=7.5,
        kind=weighted((1, kinds.CNN), (2, kinds.SHALLOW)),
        cohort=OneOf([6, 8, 8, 10, 15]),
        rounds=OneOf([1, 1, 2]),
        head_start=OneOf([0, 0, 0, 20]),
        classes=OneOf([2, 3, 3, 5, 10]),
        samples=OneOf([60, 100, 200]),
        steps=OneOf([3, 5, 5]),
        alpha=OneOf([1.0, 3.0, "iid", "iid"]),
        detail=OneOf([3, 4, 5, 7]),
        marks=ALWAYS,
        anchor=_NO_ANCHOR,
        reads=_WITH_WEIGHTS,
        real=weighted((3, NOBODY), (1, BACKDOOR.at_once)),
        sides=[always(BACKDOOR.at_once.alone)],
    ),
    # Each client is one person, whose targets are much alike. The high and the low then pull apart like two camps.
    "subjects": Setting(
        weight=15,
        kind=weighted((2, kinds.ONE_QUANTITY), (1, kinds.REGRESSION)),
        cohort=OneOf([8, 10, 15, 20, 20, 30, 30, 40, 50]),
        sampled=Chance(0.05),
        rounds=OneOf([4, 5, 6, 8, 10, 12, 16, 24]),
        head_start=OneOf([0, 0, 0, 0, 20, 80, 150]),
        samples=OneOf([60, 100, 200]),
        steps=OneOf([1, 2, 2, 3, 5]),
        divided=ALWAYS,
        site_gap=LogUniform(0.4, 3),
        tails=OneOf([0.0, 0.0, 0.5, 0.7, 0.9, 1.1]),
        adaptive_server=Chance(0.55),
        anchor=_NO_ANCHOR,
        real=always(NOBODY),
        # A small bias looks like a subject. Asked to tell it, the reasoner learns its runs by heart, and drops others.
        sides=[weighted((2, FAR_BIAS.by(0.05, 0.2)), (1, BLATANT))],
    ),
    # A class is renamed in a model that makes few mistakes, where honest clients have little left to teach.
    "well trained": Setting(
        weight=10,
        kind=weighted((5, kinds.CNN), (4, kinds.MLP), (1, kinds.CLUSTERS)),
        cohort=OneOf([8, 10, 12, 15, 15]),
        sampled=NEVER,
        rounds=OneOf([5, 6, 8, 10]),
        head_start=OneOf([300, 500, 700]),
        classes=OneOf([5, 7, 10, 10, 10]),
        samples=OneOf([300, 500]),
        steps=OneOf([3, 5, 5]),
        alpha=OneOf([0.3, 0.5, 0.5, 0.5, 1.0]),
        lopsided=always(0.0),
        difficulty=always(0.0),
        divided=NEVER,
        by_epochs=Chance(0.1),
        anchor=_NO_ANCHOR,
        real=weighted((1, NOBODY), (2, ONE_CLASS.by(0.1, 0.3))),
        sides=[always(ONE_CLASS.by(0.1, 0.3))] * 2,
    ),
    # One client of many shifts its labels, on hard images, while the model still knows little.
    "needle": _crowd_on_hard_images(
        weight=5,
        rounds=OneOf([6, 8, 10]),
        head_start=OneOf([0, 0, 20, 40, 80]),
        real=weighted((1, NOBODY), (1, LABEL_SHIFT.at_once.alone)),
        sides=[always(LABEL_SHIFT.at_once.alone)] * 3,
    ),
}
