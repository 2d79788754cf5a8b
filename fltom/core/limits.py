"""Refusing, before the first round, a run that cannot fit."""

import psutil
import torch

MOST_PER_ROUND = 5000  # clients; the rules and the reasoner compare every two


def check_memory(work: str, needed: float, device: torch.device, advice: str) -> None:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"{work} would take at least {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free: {advice}"
        )


def check_cohort(
    cohort: int, models: float, model_bytes: int, device: torch.device, processes: int = 1, *, advice: str
) -> None:
    """Refuse rounds of `cohort` clients, if each of this many processes cannot hold this many models."""
    needed = processes * (models * model_bytes + 48 * cohort**2)
    if cohort > MOST_PER_ROUND:
        raise ValueError(
            f"a round can have at most {MOST_PER_ROUND:,} clients, and {cohort:,} would take at least "
            f"{needed / 1e9:,.1f} GB: {advice}"
        )
    work = f"{cohort:,} clients a round with a model of {model_bytes / 1e6:,.1f} MB"
    check_memory(work, needed, device, advice)
