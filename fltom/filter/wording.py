"""Each kind of evidence in words."""

from collections.abc import Sequence

from fltom.core.intention import Evidence

_SENTENCES = {
    "length": "its {step} is {times} times the median length",
    "direction": "its {step} has a cosine of {own:z.2f} to the others' sum, the cohort's {usual:z.2f}",
    "likeness": "its {step} has a cosine of {own:z.2f} to the nearest other, the cohort's {usual:z.2f}",
    "labels": "on class `{0}` it moves predictions to `{1}` by {own:z.{digits}f}, the cohort by {usual:z.{digits}f}",
    "outputs": "its model changes the answer on {own:.0%} of the probes, the cohort's on {usual:.0%}",
    "shift": "its model shifts an output by {own:+z.2f} of its spread, the cohort's by {usual:+z.2f}",
    "buffers": "its buffers moved {times} times as far as the median",
    "claim": "its claim is at odds with its weights, by a relative error of {times}, the cohort's by {usual:.1f}",
    "trigger": "a layer learned one pattern of inputs with {times} times the usual energy, the cohort's {usual:.1f}",
    "sharing": "it shares patterns of inputs with a few others at {own:z.1f} deviations, the cohort at {usual:z.1f}",
}


def worded(
    kind: str, own: float, usual: float, classes: Sequence[int] = (), names: Sequence[str] = (), step: str = "update"
) -> Evidence:
    """
    >>> worded("length", 6.14, 1).text
    'its update is 6.1 times the median length'
    >>> worded("labels", 0.312, 0.02, (1, 0), ["pullover", "coat"]).text
    'on class `coat` it moves predictions to `pullover` by 0.31, the cohort by 0.02'
    """
    shown = ("none" if label < 0 else names[label] if label < len(names) else label for label in classes)
    times = f"{own:,.0f}" if 10 <= own < 1e6 else f"{own:.2g}"
    digits = next((count for count in range(2, 6) if abs(own) >= 10 ** (1 - count)), 6)
    text = _SENTENCES[kind].format(*shown, own=own, usual=usual, times=times, digits=digits, step=step)
    return Evidence(kind, text, own, usual, None, tuple(classes))
