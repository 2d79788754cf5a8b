"""An NVFlare job's server in this process: exported, built again from its JSON, and run by its own controller."""

import copy
import json
from pathlib import Path
from types import SimpleNamespace

import torch
from nvflare.apis.client import Client
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext, FLContextManager
from nvflare.apis.signal import Signal
from nvflare.apis.utils.event import fire_event_to_components
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.fuel.utils.component_builder import ComponentBuilder
from torch import nn


class Net(nn.Sequential):
    """The layers of the fixture `world`, in a class that NVFlare can build again."""

    def __init__(self, width=32):
        super().__init__(nn.Linear(64, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 10))


class Server(ComponentBuilder):
    """Stands in for NVFlare's engine and network.

    Attributes:
        sent: The model that was broadcast in each round.
        panics: The reasons for which components asked to end the job.
    """

    def __init__(self, export, sites, answer):
        """`export(folder)` writes the job. `answer(site, round, state)` gives a site's FLModel."""
        self._sites, self._answer, self._handlers, self._abort = sites, answer, [], Signal()
        self.sent, self.panics = [], []
        export("job")
        (file,) = Path("job").rglob("config_fed_server.json")
        config, self.folder = json.loads(file.read_bytes()), file.parents[1].absolute()
        self.components = {
            part["id"]: self.build_component(part) for part in config["workflows"] + config["components"]
        }
        self.run_manager = self
        self.controller = self.components[config["workflows"][0]["id"]]
        self.controller.broadcast = self.controller.broadcast_and_wait = self._broadcast
        self.controller.get_num_standing_tasks = lambda: 0
        self.aggregator = self.components.get("aggregator") or self.controller.aggregator
        self.new_context = FLContextManager(self, "server", "job", {}, {FLContextKey.APP_ROOT: self.folder}).new_context

    def run(self):
        with self.new_context() as context:
            self.fire_event(EventType.START_RUN, context)
        with self.new_context() as context:
            self.controller.initialize(context)
            self.controller.control_flow(self._abort, context)
        return self

    def saved(self, name="FL_global_model.pt"):
        return torch.load(self.folder / name, weights_only=True)["model"]

    def _broadcast(self, task, **_):
        received = FLModelUtils.from_shareable(task.data)
        self.sent.append({name: torch.as_tensor(value).clone() for name, value in received.params.items()})
        for site in self._sites:
            errand = SimpleNamespace(task=task, client=Client(site, None))
            with self.new_context() as context:
                task.before_task_sent_cb(errand, context)
            if self._abort.triggered:
                return
            answer = self._answer(site, received.current_round, copy.deepcopy(self.sent[-1]))
            errand.result = FLModelUtils.to_shareable(answer)
            errand.result.set_cookie_jar(task.data.get_cookie_jar())
            peer = FLContext()
            peer.set_prop(ReservedKey.IDENTITY_NAME, site, private=False)
            errand.result.set_peer_props(peer.get_all_public_props())
            peer.set_prop(FLContextKey.SHAREABLE, errand.result)
            with self.new_context() as context:
                context.set_peer_context(peer)
                task.result_received_cb(errand, context)

    def build_component(self, config):
        component = super().build_component(config)
        if isinstance(component, FLComponent):
            self._handlers.append(component)
        return component

    def fire_event(self, event, context):
        if event == EventType.FATAL_SYSTEM_ERROR:
            self.panics.append(context.get_prop(FLContextKey.EVENT_DATA))
            self._abort.trigger(True)
        fire_event_to_components(event, self._handlers, context)
        for error in context.get_prop(FLContextKey.EXCEPTIONS, {}).values():  # NVFlare would only log them
            raise error

    def get_component(self, name):
        return self.components.get(name)

    def get_clients(self):
        return [Client(site, None) for site in self._sites]

    def get_workspace(self):
        return SimpleNamespace(get_run_dir=lambda _: str(self.folder), get_result_root=lambda _: str(self.folder))

    def get_module_scanner(self):
        raise NotImplementedError("an exported job names every class by its path")

    def persist_components(self, context, completed):
        pass
