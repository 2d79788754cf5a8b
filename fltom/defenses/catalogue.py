"""The defenses' short names."""

from fltom.defenses.averaging import FedAvg, Oracle
from fltom.defenses.backdoors import MARS, BackdoorIndicator, FedGame
from fltom.defenses.base import Defense
from fltom.defenses.fldetector import FLDetector
from fltom.defenses.fltom import FLToM
from fltom.defenses.krum import Bulyan, MultiKrum
from fltom.defenses.mixers import AdaptiveClipping, Bucketing, NearestNeighborMixing
from fltom.defenses.outliers import FLAME, AlignIns, DivideAndConquer, InferGuard, PaperNNM
from fltom.defenses.personal import FedKNN, PaperBucketing
from fltom.defenses.random_init import RandomInit
from fltom.defenses.repair import Repair
from fltom.defenses.reputation import AdaptiveAveraging, FoolsGold, PaperAdaptiveAveraging
from fltom.defenses.sdea import SDEA, PaperSDEA
from fltom.defenses.statistics import CenteredClipping, GeometricMedian, Median, RobustLearningRate, TrimmedMean
from fltom.defenses.trusted import FLTrust, Siren

DEFENSES: dict[str, type[Defense]] = {
    "fedavg": FedAvg,
    "oracle": Oracle,
    "fltom": FLToM,
    "repair": Repair,
    "median": Median,
    "trimmed-mean": TrimmedMean,
    "geometric-median": GeometricMedian,
    "centered-clipping": CenteredClipping,
    "rlr": RobustLearningRate,
    "multi-krum": MultiKrum,
    "bulyan": Bulyan,
    "nnm": NearestNeighborMixing,
    "nnm-paper": PaperNNM,
    "arc": AdaptiveClipping,
    "bucketing": Bucketing,
    "bucketing-paper": PaperBucketing,
    "fedknn": FedKNN,
    "random-init": RandomInit,
    "afa": AdaptiveAveraging,
    "afa-paper": PaperAdaptiveAveraging,
    "sdea": SDEA,
    "sdea-paper": PaperSDEA,
    "inferguard": InferGuard,
    "fltrust": FLTrust,
    "siren": Siren,
    "flame": FLAME,
    "dnc": DivideAndConquer,
    "foolsgold": FoolsGold,
    "fldetector": FLDetector,
    "alignins": AlignIns,
    "mars": MARS,
    "backdoor-indicator": BackdoorIndicator,
    "fedgame": FedGame,
}
