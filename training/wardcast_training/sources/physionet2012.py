"""The PhysioNet/Computing in Cardiology Challenge 2012: a text file for each ICU stay, and outcome files."""

import csv
import math
import re
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from wardcast.errors import WardcastError
from wardcast.folders import refuse_foreign
from wardcast.terminology import icu_terminology
from wardcast_training.dataset import CARD, ENCOUNTER_COLUMNS, Card, Dataset, write_dataset
from wardcast_training.ledger import TableCount
from wardcast_training.progress import track
from wardcast_training.splits import split_by_patient

SETS = ("a", "b", "c")
# The files hold only the time since admission, so every stay is given this made-up start.
ADMITTED_AT = datetime.fromisoformat("2000-01-01T00:00")
CARE_UNITS = {1.0: "CCU", 2.0: "CSRU", 3.0: "MICU", 4.0: "SICU"}
GENDERS = {0.0: "female", 1.0: "male"}
DESCRIPTORS = ("recordid", "age", "gender", "height", "icutype")
UNKNOWN = -1
CREDIT = (
    "PhysioNet/Computing in Cardiology Challenge 2012, version 1.0.0, under the Open Data Commons Attribution License "
    '1.0. Ikaro Silva, George Moody, Daniel Scott, Leo Celi and Roger Mark, "Predicting In-Hospital Mortality of ICU '
    'Patients", Computing in Cardiology 39:245-248 (2012).'
)
LIMITS = (
    "Every training stay lasted at least 48 hours, so the model has never seen an early death or an early discharge.",
    "No training stay has both a respiratory rate and ventilation, so the rate of a ventilated patient is left out. "
    "Nor was any patient with a rate ventilated later, which flatters early risks for such patients.",
    "The lowest troponin I in the data is 0.3 ng/mL, far above what today's assays report.",
    "It has not been validated outside this data set, and is not a medical device.",
)
_STAY_FILE = re.compile(r"\d+\.txt", re.IGNORECASE)
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d)(?::00)?")


@dataclass
class _Rows:
    encounters: list[dict[str, Any]] = field(default_factory=list)
    events: list[pl.DataFrame] = field(default_factory=list)
    counts: list[TableCount] = field(default_factory=list)


def choose_sets(folder: Path, train: str | None, held_out: str | None) -> tuple[list[str], list[str]]:
    """By default the last set that is there is held out, if there are several, and the others train."""
    training, held = parse_sets(train, "--train"), parse_sets(held_out, "--held-out")
    if train is None:
        found = [name for name in SETS if _find_set(folder, name)]
        if held_out is None and len(found) > 1:
            held = found[-1:]
        training = [name for name in found if name not in held]
    if not training:
        raise WardcastError(
            f"{folder} holds no set to train on (set-a, set-b or set-c, as a folder, .tar.gz or .zip). "
            "Give the folder that has them, or add --download."
        )
    if both := set(training) & set(held):
        raise WardcastError(f"Set {min(both)} is named in both --train and --held-out. A set can be in only one.")
    return training, held


def parse_sets(text: str | None, flag: str) -> list[str]:
    names = sorted(set(re.sub(r"set-?|none|[,+\s]", "", (text or "").lower())))
    if set(names) - set(SETS):
        raise WardcastError(f"{flag} takes the sets a, b and c, like `{flag} a,b`, or `none`.")
    return names


def prepare(folder: Path, out: Path, train: Sequence[str], held_out: Sequence[str], tuning_share: float) -> Dataset:
    refuse_foreign(out, CARD, "data set")
    rows = _Rows()
    for name in (*train, *held_out):
        _read_set(folder, name, "train" if name in train else "held_out", rows)
    schema = {**ENCOUNTER_COLUMNS, "score_saps_i": pl.Float64, "score_sofa": pl.Float64}
    encounters = pl.DataFrame(rows.encounters, schema=schema)
    fitted = split_by_patient(encounters.filter(split="train"), {"train": 1 - tuning_share, "tuning": tuning_share})
    card = Card(
        name=f"PhysioNet 2012, training on set {' and '.join(train).upper()}",
        credit=CREDIT,
        population="Adults in cardiac, medical and surgical intensive care who stayed there at least 48 hours.",
        clock="Admission to the ICU",
        labels={"mortality": "Death before discharge from the hospital"},
        limits=LIMITS,
        window_hours=48,
        prediction_hour=48,
        rows=tuple(rows.counts),
    )
    units = {each.name: each.unit for each in icu_terminology().measurements}
    events = (
        pl.concat(rows.events)
        .lazy()
        .with_columns(time=ADMITTED_AT + pl.duration(minutes="minute"), unit=pl.col("code").replace_strict(units))
    )
    return write_dataset(out, card, pl.concat([fitted, encounters.filter(split="held_out")], how="diagonal"), events)


def _read_set(folder: Path, name: str, split: str, rows: _Rows) -> None:
    if (source := _find_set(folder, name)) is None:
        raise WardcastError(f"{folder} has no set-{name}, as a folder, .tar.gz or .zip. Add it, or use --download.")
    outcomes = _outcomes(folder, name)
    names = {each.name.lower(): each.name for each in icu_terminology().measurements}
    read, left_out, seen = 0, Counter[str](), set()
    events: list[tuple[str, int, str, float]] = []
    for file, content in track(_stay_files(source), f"Reading set {name}", len(outcomes)):
        where = f"{file} in {source}"
        table = _table(content, ("time", "parameter", "value"), where)
        parsed = [
            (line, row["time"], row["parameter"].lower(), _number(row["value"], line, where)) for line, row in table
        ]
        descriptors = {parameter: value for *_, parameter, value in parsed if parameter in DESCRIPTORS}
        if (record := descriptors.get("recordid")) is None:
            raise WardcastError(f"{where} has no RecordID row. Is it a stay of the 2012 challenge?")
        if int(record) not in outcomes:
            raise WardcastError(f"{where} has no row in Outcomes-{name}.txt. Use the outcome file of that set.")
        seen.add(int(record))
        read += len(parsed)
        for line, clock, parameter, value in parsed:
            if value is None:
                left_out["no value (-1)"] += 1
            elif parameter not in names and parameter not in DESCRIPTORS:
                left_out["unknown parameter" if parameter else "no parameter name"] += 1
            elif parameter not in DESCRIPTORS:
                if not (match := _CLOCK.fullmatch(clock)):
                    raise WardcastError(f"{where}, line {line}: the time is not hours and minutes, like 07:30.")
                events.append((str(int(record)), int(match[1]) * 60 + int(match[2]), names[parameter], value))
        rows.encounters.append(_encounter(int(record), descriptors, split) | outcomes[int(record)])
    if not seen:
        raise WardcastError(f"{source} holds no stay (a file named like 132539.txt). Download it again.")
    schema = {"encounter_id": pl.String, "minute": pl.Int64, "code": pl.String, "numeric_value": pl.Float64}
    rows.events.append(pl.DataFrame(events, schema=schema, orient="row"))
    unmatched = {"no file for this stay": len(outcomes.keys() - seen)}
    rows.counts.append(TableCount(table=f"set-{name}", read=read, left_out=dict(sorted(left_out.items()))))
    rows.counts.append(TableCount(table=f"Outcomes-{name}", read=len(outcomes), left_out=unmatched))


def _encounter(record: int, descriptors: dict[str, float | None], split: str) -> dict[str, Any]:
    gender, unit = descriptors.get("gender"), descriptors.get("icutype")
    return {
        "subject_id": record,
        "patient_id": str(record),
        "encounter_id": str(record),
        "split": split,
        "admitted_at": ADMITTED_AT,
        "age": descriptors.get("age"),
        "gender": None if gender is None else GENDERS.get(gender),
        "care_unit": None if unit is None else CARE_UNITS.get(unit),
        "height_cm": descriptors.get("height"),
    }


def _outcomes(folder: Path, name: str) -> dict[int, dict[str, Any]]:
    """The other columns were worked out after the stay, so they describe it and are never inputs."""
    if (path := _find(folder, f"outcomes-{name}.txt", f"outcomes-{name}.csv")) is None:
        raise WardcastError(f"{folder} has no Outcomes-{name}.txt. Put it beside set-{name}, or use --download.")
    described = {"length_of_stay_days": "length_of_stay", "score_saps_i": "saps-i", "score_sofa": "sofa"}
    outcomes: dict[int, dict[str, Any]] = {}
    for line, row in _table(path.read_bytes(), ("recordid", "in-hospital_death"), str(path)):
        record, died = (_number(row[column], line, str(path)) for column in ("recordid", "in-hospital_death"))
        if record is None or died not in (0, 1):
            raise WardcastError(f"{path}, line {line}: it needs a RecordID, and an In-hospital_death of 0 or 1.")
        outcome = {"died": died == 1} | {
            ours: _number(row.get(theirs, ""), line, str(path)) for ours, theirs in described.items()
        }
        if outcomes.setdefault(int(record), outcome) != outcome:
            raise WardcastError(f"{path}, line {line}: this RecordID came before, with another outcome. Keep one.")
    return outcomes


def _table(content: bytes, required: tuple[str, ...], where: str) -> list[tuple[int, dict[str, str]]]:
    """Rows under the header, with their line numbers. The header decides between commas, semicolons and tabs."""
    utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    lines = content.decode("utf-16" if utf16 else "utf-8-sig", errors="replace").splitlines()
    start = next((at for at, line in enumerate(lines) if all(name in line.lower() for name in required)), None)
    if start is None:
        raise WardcastError(f"{where} has no header with {', '.join(required)}. Is it from the 2012 challenge?")
    header, *rows = csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count), skipinitialspace=True)
    header = [name.strip().lower() for name in header]
    table = []
    for line, row in enumerate(rows, start=start + 2):
        if not any(cells := [cell.strip() for cell in row]):
            continue
        named = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]) or not all(name in named for name in required):
            raise WardcastError(f"{where}, line {line}: it does not have the header's columns. Is the file damaged?")
        table.append((line, named))
    return table


def _number(text: str, line: int, where: str) -> float | None:
    try:
        value = float(text or UNKNOWN)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise WardcastError(f"{where}, line {line}: a value is not a number. Write it with a decimal point, like 7.4.")
    return None if value == UNKNOWN else value


def _find_set(folder: Path, name: str) -> Path | None:
    return _find(folder, *(f"set-{name}{ending}" for ending in ("", ".tar.gz", ".tgz", ".tar", ".zip")))


def _find(folder: Path, *names: str) -> Path | None:
    entries = {path.name.lower(): path for path in folder.iterdir()} if folder.is_dir() else {}
    return next((entries[name] for name in names if name in entries), None)


def _stay_files(source: Path) -> Iterator[tuple[str, bytes]]:
    """Archives are read in place, never unpacked."""

    def is_stay(name: str) -> bool:
        return bool(_STAY_FILE.fullmatch(PurePosixPath(name).name))

    try:
        if source.is_dir():
            yield from ((path.name, path.read_bytes()) for path in sorted(source.rglob("*")) if is_stay(path.name))
        elif source.suffix.lower() == ".zip":
            with zipfile.ZipFile(source) as archive:
                yield from ((name, archive.read(name)) for name in archive.namelist() if is_stay(name))
        else:
            with tarfile.open(source) as tar:
                for member in tar:
                    if member.isfile() and is_stay(member.name) and (file := tar.extractfile(member)):
                        yield member.name, file.read()
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError):
        raise WardcastError(f"{source} is damaged or incomplete. Delete it and download it again.") from None
