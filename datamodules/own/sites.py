"""A folder with a file for each site: which files those are, and what their names say."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fltom.datamodules.files import with_suffix
from fltom.datamodules.own.delimited import find_separator, has_rows_of_numbers
from fltom.datamodules.own.listing import SPLITS

DELIMITED = (".csv", ".tsv", ".tab", ".data")
WORKBOOKS = (".xlsx", ".xlsm")
PARQUET = (".parquet", ".pq")
TABLES = (*DELIMITED, *WORKBOOKS, *PARQUET)
UNREAD_TABLES = (".xls", ".xlsb", ".ods", ".numbers", ".feather", ".jsonl", ".sav", ".dta", ".sas7bdat", ".rds")

_DOCUMENTS = {"readme", "license", "licence", "notes", "codebook", "dictionary", "changelog", "citation"}
_NO_SITES = {"", "set", "data", "dataset", "split", "cohort", "samples"}  # as in test_set.csv
_WORDS = "|".join(SPLITS)
_AFFIX = re.compile(rf"^({_WORDS})[_ .-]|[_ .-]({_WORDS})$", re.IGNORECASE)


def _is_document(path: Path) -> bool:
    """Whether a file that could be a table only describes the data."""
    if _DOCUMENTS.intersection(re.findall(r"[a-z]+", path.stem.lower())):
        return True
    if path.suffix.lower() != ".txt":
        return False
    with path.open(encoding="latin-1") as file:  # separators and digits are the same in every code page
        start = file.read(100_000).replace("\0", "")
    return not (has_rows_of_numbers(start) or (start.count("\n") > 7 and find_separator(start)))


def table_files(files: Sequence[Path]) -> list[Path]:
    """The tables among a folder's files. Of `a.csv` and `a.xlsx`, one is a copy, and only the first is read."""
    found = with_suffix(files, *DELIMITED)
    names = {path.with_suffix("") for path in found}
    packed = [path for path in with_suffix(files, ".gz", ".bz2", ".xz", ".zip") if Path(path.stem).suffix in DELIMITED]
    for path in [*with_suffix(files, *WORKBOOKS, *PARQUET, ".txt"), *with_suffix(files, *UNREAD_TABLES), *packed]:
        if path.with_suffix("") in names or path.with_suffix("") in found or _is_document(path):
            continue
        if path.suffix.lower() not in (*TABLES, ".txt"):
            raise ValueError(f"{path} cannot be read as it is: save it as CSV, .xlsx or Parquet, or move it away")
        found.append(path)
        names.add(path.with_suffix(""))
    return sorted(found)


def _owner_and_split(pieces: Sequence[str]) -> tuple[str, str]:
    split = next((SPLITS[piece.lower()] for piece in pieces if piece.lower() in SPLITS), "")
    return "/".join(piece for piece in pieces if piece.lower() not in SPLITS), split


def owners_and_splits(root: Path, paths: Sequence[Path]) -> list[tuple[str, str]]:
    """What each file's place under the root says; either may be empty.

    `SITE_test` and `SITE_train` always name a split. Another such word within a name does so only where a second
    file bears that out, since Val Verde and Test Valley are places.

    >>> owners_and_splits(Path(), [Path(name) for name in ("train/a.csv", "a/Test.csv", "val_a.csv", "st.gallen.csv")])
    [('a', 'train'), ('a', 'test'), ('a', 'val'), ('st.gallen', '')]
    """
    places = [path.relative_to(root).with_suffix("").parts if path != root else () for path in paths]
    whole = [_owner_and_split(parts) for parts in places]
    cut = [_owner_and_split([piece for part in parts for piece in _AFFIX.split(part) if piece]) for parts in places]
    files_of = Counter(owner for owner, _ in cut)
    has_training_prefix = any(re.match(r"(?i)train(ing)?[_ .-]", part) for parts in places for part in parts)
    found = []
    for path, parts, as_whole, (owner, split) in zip(paths, places, whole, cut, strict=True):
        is_certain = any(re.search(r"(?i)[_ .-](test|train)(ing)?$", part) for part in parts)
        is_borne_out = files_of[owner] > 1 or (has_training_prefix and split != "val") or owner.lower() in _NO_SITES
        if (owner, split) == as_whole or is_certain or is_borne_out:
            found.append((owner, split))
        else:
            advice = "to test on it, name it test or SITE_test"
            warnings.warn(f"{path} is read as the site {as_whole[0]!r}: {advice}", stacklevel=1)
            found.append(as_whole)
    return found
