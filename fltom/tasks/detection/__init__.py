"""Object detection as a task. Only `boxes` can be imported without the `detection` extra."""

from importlib.util import find_spec


def require_extra() -> None:
    if missing := [name for name in ("ultralytics", "cv2", "faster_coco_eval", "lxml") if find_spec(name) is None]:
        raise ValueError(
            f"detection needs {missing[0]}, which is in the `detection` extra. "
            'In a checkout of FLToM, run: pip install ".[detection]". It brings ultralytics, which is under AGPL-3.0.'
        )
