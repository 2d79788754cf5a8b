"""The server's side. NVFlare writes a component's arguments into the job, and builds it again on the server."""

import inspect
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.job_config.fed_job_config import FL_PACKAGES
from torch import Tensor, nn

from fltom.core import checks
from fltom.core.intention import Verdict
from fltom.filter.aggregation import capped
from fltom.filter.guard import FLToMFilter
from fltom.filter.uploads import Unreadable, described

LARGEST = 1e30  # of a count or a metric, so that their products are finite
SIZE = "num_examples"  # the key of `meta` under which a site may say how many it holds

# Or NVFlare would copy some of our modules into each job, where they hide an editable install.
FL_PACKAGES.append("fltom")


def _tensor(value: Any) -> Tensor:
    value = value.materialize() if hasattr(value, "materialize") else value  # under `enable_tensor_disk_offload`
    return value if isinstance(value, Tensor) else torch.tensor(np.asarray(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and bool(-LARGEST < value < LARGEST)


def _count(value: Any) -> float | None:
    return float(value) if _is_number(value) and value > 0 else None


class FLToMAggregator(ModelAggregator):
    """Screens the sites' uploads, full or as differences, and averages the admitted ones.

    Attributes:
        guard: The `FLToMFilter`, once the run has started.
        verdicts: The last round's, by the site's name.
    """

    def __init__(
        self, model: nn.Module, proxy: str, options: dict[str, Any] | None = None, max_weight: float = 2.0
    ) -> None:
        """
        Args:
            model: As the recipe's. NVFlare builds it again from its class and the attributes named as its arguments.
            proxy: The path, on the server, of a `.npy` file of unlabelled inputs that are ready for the model.
            options: Those of `FLToMFilter.pretrained`, as values that JSON can hold.
            max_weight: A site counts for its number of steps, as in NVFlare; but for at most this times the median.
        """
        super().__init__()
        if not isinstance(model, nn.Module) or not isinstance(proxy, str | Path):
            raise ValueError("FLToMAggregator takes a torch module, and the path of a .npy file on the server")
        if unknown := (options or {}).keys() - inspect.signature(FLToMFilter.pretrained).parameters.keys():
            raise ValueError(f"FLToMFilter.pretrained has no option {min(unknown)!r}")
        self.model, self.proxy = model, str(proxy)
        self.options: dict[str, Any] = {
            name: str(it) if isinstance(it, Path) else it for name, it in (options or {}).items()
        }
        self.max_weight = checks.finite("max_weight", max_weight, lowest=1)
        self.verdicts: dict[str, Verdict] = {}
        self._results: dict[str, FLModel] = {}

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == EventType.START_RUN:
            try:
                proxy = np.load(Path(self.proxy).expanduser(), allow_pickle=False)
                self.guard = FLToMFilter.pretrained(self.model, proxy, **self.options)
            except Exception as error:  # NVFlare would only log it, and train a round before anything failed
                self.system_panic(f"FLToM cannot start with the proxy {self.proxy}: {described(error)}", fl_ctx)
        elif event_type == AppEventType.ROUND_STARTED:
            self._broadcast = dict(fl_ctx.get_prop(AppConstants.GLOBAL_MODEL)[ModelLearnableKey.WEIGHTS])

    def reset_stats(self) -> None:
        self._results = {}

    def accept_model(self, model: FLModel) -> None:
        self._results[model.meta["client_name"]] = model  # the controller sets that, whatever the site says

    def aggregate_model(self) -> FLModel:
        results, self._results = self._results, {}
        state = {name: _tensor(it) for name, it in self._broadcast.items()}
        uploads = _uploads(results, state)
        steps, sizes = (
            {site: count for site, it in results.items() if (count := _count(it.meta.get(key)))}
            for key in (FLMetaKey.NUM_STEPS_CURRENT_ROUND, SIZE)
        )
        weights = capped({site: steps.get(site, 1.0) for site in results}, self.max_weight)
        round = self.guard.next_round(state)
        self.verdicts = self.guard.screen(state, uploads, round=round, sizes=sizes, steps=steps, weights=weights)
        for site, verdict in self.verdicts.items():
            if verdict.reason:
                self.info(f"FLToM {'admits' if verdict.admitted else 'drops'} {site}: {verdict.reason}")
        if self.guard.monitor:
            weights = {site: steps.get(site, 1.0) for site in results}
        found = self.guard.aggregate(state, uploads, self.verdicts, weights=weights)
        params = {name: it if isinstance(self._broadcast[name], Tensor) else it.numpy() for name, it in found.items()}
        admitted = {site: it for site, it in results.items() if self.verdicts[site].admitted}
        metrics = _mean_metrics(admitted, weights) | {"fltom_rejected": len(results) - len(admitted)}
        return FLModel(params_type=ParamsType.FULL, params=params, metrics=metrics)


def _uploads(results: Mapping[str, FLModel], state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Each site's whole model. What it does not send is as it was broadcast."""
    found: dict[str, Any] = {}
    for site, result in results.items():
        try:
            sent = {name: _tensor(it) for name, it in result.params.items()}
            if result.params_type == ParamsType.DIFF:  # a wrong key or shape is left for the filter to name
                fitting = (name for name, it in sent.items() if name in state and it.shape == state[name].shape)
                sent |= {name: state[name] + sent[name] for name in fitting}
            found[site] = {**state, **sent}
        except Exception as error:
            found[site] = Unreadable(f"its arrays cannot be read: {described(error)}")
    return found


def _mean_metrics(results: Mapping[str, FLModel], weights: Mapping[str, float]) -> dict[str, float]:
    """Of each metric's finite values."""
    given = defaultdict(list)
    for site, result in results.items():
        for name, value in (result.metrics or {}).items():
            if _is_number(value):
                given[name].append((float(value), weights[site]))
    return {name: fmean(*zip(*pairs, strict=True)) for name, pairs in given.items()}
