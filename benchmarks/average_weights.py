"""The mean of a reasoner's weights before and after a pass. Usage: average_weights.py BEFORE AFTER OUT

The last pass's corpus is small, so it alone would make the network forget the others. The mean keeps both.
"""

import sys
from pathlib import Path

from fltom.reasoner.store import load_reasoner, save_reasoner


def average(before: Path, after: Path, out: Path) -> None:
    (first, earlier), (second, later) = load_reasoner(before), load_reasoner(after)
    start = first.state_dict()
    second.load_state_dict({name: start[name].lerp(it, 0.5) for name, it in second.state_dict().items()})
    save_reasoner(second, out, earlier | {"averaged_with": later})


if __name__ == "__main__":
    average(*map(Path, sys.argv[1:]))
