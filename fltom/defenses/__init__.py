"""Defenses. `fltom.defenses.catalogue` holds their short names."""

from fltom.defenses.base import Afterwards, Defense, Filter, Mixer, keeping
from fltom.defenses.chain import Chain
from fltom.simulation.rounds import Decision, View

__all__ = ["Afterwards", "Chain", "Decision", "Defense", "Filter", "Mixer", "View", "keeping"]
