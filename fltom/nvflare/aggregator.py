"""The server's side. NVFlare writes a component's arguments into the job, and builds it again on the server."""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from nvflare.apis.dxo import from_shareable
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.aggregators.model_aggregator import ModelAggregator
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.widgets.intime_model_selector import IntimeModelSelector
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_opt.pt.fedopt import PTFedOptModelShareableGenerator
from nvflare.fuel.utils.class_utils import instantiate_class
from nvflare.job_config.fed_job_config import FL_PACKAGES
from nvflare.recipe.utils import recipe_model_to_job_model
from torch import Tensor, nn

from fltom.core.intention import Verdict
from fltom.core.layout import frozen_parameters
from fltom.filter.counts import believed, checked_max_weight
from fltom.filter.guard import FLToMFilter
from fltom.filter.uploads import Unreadable, described
from fltom.nvflare.results import (
    Results,
    as_sent,
    as_tensor,
    commonly_sent,
    counts_in,
    mean_metrics,
    plain_mean,
    refuse_processed,
    unchanged_model,
    upload_of,
)
from fltom.nvflare.selection import HeldSelector

SIZE = "num_examples"  # the key of `meta` under which a site may say how many it holds

# Or NVFlare would copy some of our modules into each job, where they hide an editable install.
FL_PACKAGES.append("fltom")


def _for_a_job(options: Mapping[str, Any]) -> dict[str, Any]:
    """The filter's options as a job's JSON will hold them."""
    known = inspect.signature(FLToMFilter.pretrained).parameters
    plain = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    for name, value in plain.items():
        if name not in known:
            raise ValueError(f"FLToMFilter.pretrained has no option {name!r}")
        try:
            json.dumps(value)
        except TypeError as error:
            raise ValueError(f"the option {name!r} cannot be written into a job: {error}") from error
    return plain


class FLToMAggregator(ModelAggregator):
    """Screens the sites' uploads, full or as differences, and averages the admitted ones.

    Attributes:
        guard: The `FLToMFilter`, once the run has started.
        verdicts: The last round's, by the site's name.
    """

    def __init__(
        self,
        model: nn.Module | dict[str, Any],
        proxy: str,
        options: dict[str, Any] | None = None,
        max_weight: float | None = None,
        frozen: list[str] | None = None,
    ) -> None:
        """
        Args:
            model: As the recipe's: a module, or `{"class_path": ..., "args": ...}`. NVFlare builds a module again from
                its class and the attributes named as its arguments.
            proxy: The path, on the server, of a `.npy` file of unlabelled inputs that are ready for the model.
            options: Those of `FLToMFilter.pretrained`, as values that JSON can hold.
            max_weight: A site counts for its number of steps, as in NVFlare; but for at most this times the median.
                By default that is ten times, and no more than all the others together.
            frozen: The names of the parameters that no site trains. By default, those that are frozen in `model` now.
        """
        super().__init__()
        if not isinstance(model, nn.Module | dict) or not isinstance(proxy, str | Path):
            raise ValueError(
                "FLToMAggregator takes a torch module or the recipe's dict, and the path of a .npy file on the server"
            )
        self.model = recipe_model_to_job_model(model) if isinstance(model, dict) else model
        self.proxy, self.options = str(proxy), _for_a_job(options or {})
        self.max_weight = checked_max_weight(max_weight)
        if frozen is None and isinstance(model, nn.Module):
            frozen = list(frozen_parameters(model))
        self.frozen = frozen
        self.verdicts: dict[str, Verdict] = {}
        self._results: dict[str, FLModel] = {}
        self._broadcast: dict[str, Any] = {}  # in this round, as NVFlare holds it
        self._state: dict[str, Tensor] = {}  # the last value of every tensor that was ever broadcast
        self._selectors: list[HeldSelector] = []
        self._exclude_vars: str | None = None
        self._site_weights: Mapping[str, float] = {}

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == EventType.START_RUN:
            self._start(fl_ctx)
        elif event_type == AppEventType.ROUND_STARTED:
            global_model = fl_ctx.get_prop(AppConstants.GLOBAL_MODEL) or {}
            self._broadcast = dict(global_model.get(ModelLearnableKey.WEIGHTS, {}))
        elif event_type == AppEventType.BEFORE_TRAIN_TASK and not self._broadcast:
            self._read_first_task(fl_ctx)
        elif event_type == AppEventType.AFTER_CONTRIBUTION_ACCEPT:
            for selector in self._selectors:
                selector.hold(fl_ctx.get_peer_context().get_identity_name())
        elif event_type == AppEventType.BEFORE_AGGREGATION:
            self.fl_ctx = fl_ctx  # it holds this round's model, for the selectors

    def _start(self, fl_ctx: FLContext) -> None:
        try:
            proxy = np.load(Path(self.proxy).expanduser(), allow_pickle=False)
            self.guard = FLToMFilter.pretrained(model := self._module(), proxy, **self.options)
            self._trained = dict(model.named_parameters()).keys() - frozen_parameters(model).keys()
        except Exception as error:  # NVFlare would only log it, and train a round before anything failed
            self.system_panic(f"FLToM cannot start with the proxy {self.proxy}: {described(error)}", fl_ctx)
        engine = fl_ctx.get_engine()
        for component in engine.run_manager.components.values() if engine else ():
            if isinstance(component, IntimeModelSelector):
                self._selectors.append(HeldSelector(component))
            elif isinstance(component, FedAvg) and component.aggregator is self:  # it applies neither for us
                self._exclude_vars, self._site_weights = component.exclude_vars, component.aggregation_weights
            elif isinstance(component, PTFedOptModelShareableGenerator) and self.options.get("repair"):
                self.system_panic(
                    "FLToM cannot repair under FedOpt, whose optimizer would take that for a step", fl_ctx
                )

    def _module(self) -> nn.Module:
        """The model, frozen as it was when the job was built."""
        model = self.model
        if isinstance(model, dict):
            model = instantiate_class(model["path"], model["args"])
        if self.frozen is not None:
            parameters = dict(model.named_parameters(remove_duplicate=False))
            if unknown := set(self.frozen) - parameters.keys():
                raise ValueError(f"the model, as built on the server, lacks the frozen parameter {min(unknown)!r}")
            for name, parameter in parameters.items():
                parameter.requires_grad_(name not in self.frozen)
        return model

    def _read_first_task(self, fl_ctx: FLContext) -> None:
        """Without a persistor, only the task itself holds the first model."""
        self._broadcast = dict(from_shareable(fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE)).data)
        if not self._broadcast and not self.guard.monitor:
            reason = "FLToM needs the model that the sites train from: give the controller a `model` or a persistor"
            self.system_panic(reason, fl_ctx)

    def reset_stats(self) -> None:
        self._results = {}

    def accept_model(self, model: FLModel) -> None:
        self._results[model.meta["client_name"]] = model  # the controller sets that, whatever the site says

    def accept(self, shareable: Shareable, fl_ctx: FLContext) -> bool:
        """`ScatterAndGather`, as in `FedOptRecipe`, names no site, and also hands over late results of past rounds."""
        site = fl_ctx.get_peer_context().get_identity_name()
        if shareable.get_cookie(AppConstants.CONTRIBUTION_ROUND) != fl_ctx.get_prop(AppConstants.CURRENT_ROUND):
            return False
        try:
            result = FLModelUtils.from_shareable(shareable)
        except Exception as error:
            self.warning(f"the result of {site} cannot be read: {described(error)}")
            return False
        if not result.params:
            return False
        self._results[site] = result
        return True

    def aggregate_model(self) -> FLModel:
        results, self._results, self.verdicts = self._results, {}, {}
        counted, model = self._watched(results) if self.guard.monitor else self._enforced(results)
        for selector in self._selectors:
            selector.choose(counted, self.fl_ctx)
        weights = self._weights(counted, capped=not self.guard.monitor)
        model.metrics = mean_metrics(counted, weights) | {"fltom_rejected": len(results) - len(counted)}
        return model

    def _weights(self, results: Results, capped: bool = True) -> dict[str, float]:
        steps = dict.fromkeys(results, 1.0) | counts_in(results, FLMetaKey.NUM_STEPS_CURRENT_ROUND)
        if capped:
            steps = believed(steps, self.max_weight)
        return {site: count * self._site_weights.get(site, 1.0) for site, count in steps.items()}

    def _watched(self, results: Results) -> tuple[Results, FLModel]:
        """All results but those that an override rejects, and their plain mean. Monitoring never stops training."""
        try:
            self._screen(results)
        except Exception as error:
            self.error(f"FLToM cannot screen this round: {described(error)}")
        kept = {site: result for site, result in results.items() if self.guard.overrides.get(site) != "reject"}
        if not kept:
            return kept, unchanged_model()
        return kept, plain_mean(kept, self._weights(kept, capped=False), self._exclude_vars)

    def _enforced(self, results: Results) -> tuple[Results, FLModel]:
        """The admitted results, and the next model."""
        uploads = self._screen(results)
        admitted = {site: result for site, result in results.items() if self.verdicts[site].admitted}
        repairs = self.options.get("repair")
        if not (admitted or repairs):
            return admitted, unchanged_model()
        if repairs:
            self._check_all_is_sent(admitted, uploads)
        weights = self._weights(admitted)
        aggregate = self.guard.aggregate(self._state, self._whole(uploads), self.verdicts, weights=weights)
        return admitted, as_sent(aggregate, self._broadcast, admitted, uploads)

    def _check_all_is_sent(self, admitted: Results, uploads: Mapping[str, Any]) -> None:
        if admitted and (kept := self._trained - set(commonly_sent(admitted, uploads))):
            raise ValueError(f"a repair needs the whole trained model, and the sites keep {min(kept)!r} to themselves")

    def _screen(self, results: Results) -> dict[str, Any]:
        """Find the verdicts, and return the uploads."""
        refuse_processed(results)
        self._state |= {name: as_tensor(value) for name, value in self._broadcast.items()}
        uploads = {site: upload_of(result, self._state, self._exclude_vars) for site, result in results.items()}
        self.verdicts = self.guard.screen(
            self._state,
            self._whole(uploads),
            round=self.guard.next_round(self._state),
            sizes=counts_in(results, SIZE),
            steps=counts_in(results, FLMetaKey.NUM_STEPS_CURRENT_ROUND),
            weights=self._weights(results),
        )
        for site, verdict in self.verdicts.items():
            if verdict.reason:
                outcome = "would drop" if self.guard.monitor else "admits" if verdict.admitted else "drops"
                self.info(f"FLToM {outcome} {site}: {verdict.reason}")
        return uploads

    def _whole(self, uploads: Mapping[str, Any]) -> dict[str, Any]:
        """What a site does not send counts as unchanged."""
        return {site: sent if isinstance(sent, Unreadable) else self._state | sent for site, sent in uploads.items()}
