"""Text for a language model over characters: one file that is divided by speaker, or a file for each client."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fltom.core import checks
from fltom.core.limits import check_memory
from fltom.datamodules.files import read_text
from fltom.datamodules.own.delimited import find_separator, has_rows_of_numbers
from fltom.datamodules.own.listing import Inputs, Labels, Listing, Reading
from fltom.datamodules.own.sites import owners_and_splits

LENGTH = 64  # characters in a sample
_BREAK = re.compile(r"\n\s*\n")
_ABOVE = re.compile(r"([^\n:]{1,60}):[ \t]*(?:\n|\Z)")  # a block's first line is its speaker, as in a play
_BEFORE = re.compile(r"([^\n:]{1,40}):[ \t]+")  # or a line begins with it, as in a transcript


def _tidied(text: str) -> str:
    """Without the differences that no reader sees."""
    lines = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").splitlines()
    return "\n".join(line.rstrip() for line in lines)


def by_speaker(text: str) -> dict[str, str]:
    """Each one's words; a part without a name goes on from the one before. A text that names few has one, unnamed.

    >>> by_speaker("A:\\nHo!\\n\\nB:\\nWho?\\n\\nA:\\nI.")
    {'A': 'Ho!\\nI.', 'B': 'Who?'}
    """
    for parts, heading in ((_BREAK.split(text), _ABOVE), (text.splitlines(), _BEFORE)):
        matches = [(part.strip(), heading.match(part.strip())) for part in parts if part.strip()]
        if 2 * sum(match is not None for _, match in matches) > len(matches):
            said, speaker = defaultdict(list), None
            for part, match in matches:
                speaker = match[1].strip() if match else speaker
                if speaker is not None:
                    said[speaker].append(part[match.end() if match else 0 :])
            return {speaker: "\n".join(filter(None, words)) for speaker, words in said.items()}
    return {"": text}


def list_text(root: Path, paths: Sequence[Path], reading: Reading) -> Listing:
    length = LENGTH if reading.sequence_length is None else reading.sequence_length
    checks.at_least("data.sequence_length", 1, length)
    check_memory(
        f"the text of {root}", 48 * sum(path.stat().st_size for path in paths), torch.device("cpu"), "use less of it"
    )
    places = owners_and_splits(root, paths)
    parts, sites = [], {site for site, _ in places}
    for path, (site, split) in zip(paths, places, strict=True):
        text = _tidied(read_text(path, reading.encoding))
        may_be_table = reading.task is None and reading.sequence_length is None
        if may_be_table and has_rows_of_numbers(text) and find_separator(text):
            raise ValueError(f"{path} looks like a table: give --data.label_column, or --data.task tokens for text")
        own = {site: text} if len(sites) > 1 else by_speaker(text)
        parts += [(owner, split, words) for owner, words in own.items() if len(words) > length]
    if not parts:
        raise ValueError(f"nobody in {root} has more than {length} characters: lower data.sequence_length")
    codes = [np.frombuffer(words.encode("utf-32-le"), "<u4") for _, _, words in parts]
    windows = [np.lib.stride_tricks.sliding_window_view(own, length + 1)[::length] for own in codes]
    characters, ids = np.unique(np.concatenate(windows), return_inverse=True)
    ids, names = ids.reshape(-1, length + 1).astype(np.int64), list(map(chr, characters))
    owners, splits = ([part[at] for part, own in zip(parts, windows, strict=True) for _ in own] for at in (0, 1))
    return Listing(
        lambda _: Inputs(torch.from_numpy(ids[:, :-1].copy()), {"vocabulary": len(names)}),
        lambda: Labels(ids[:, 1:], names),
        splits,
        owners if len(set(owners)) > 1 else [],
        "tokens",
    )
