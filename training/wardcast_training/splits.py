"""Assigning patients to splits."""

import hashlib
from collections.abc import Mapping

import polars as pl

from wardcast_training.dataset import Split


def split_by_patient(encounters: pl.DataFrame, shares: Mapping[Split, float], seed: int = 0) -> pl.DataFrame:
    """Adds `split`. Patients who died are shared out apart from the others, so that even a small split has deaths."""
    patients = encounters.group_by("patient_id").agg(pl.col("died").any())
    lots = [hashlib.sha256(f"{seed}/{patient}".encode()).hexdigest() for patient in patients["patient_id"]]
    place = (pl.col("lot").rank("ordinal").over("died") - 0.5) / pl.len().over("died")
    split, bound = pl.lit(None, pl.String), 0.0
    for name, share in shares.items():
        split = pl.when(place >= bound).then(pl.lit(name)).otherwise(split)
        bound += share / sum(shares.values())
    assigned = patients.with_columns(lot=pl.Series(lots, dtype=pl.String)).select("patient_id", split=split)
    return encounters.drop("split", strict=False).join(assigned, "patient_id", maintain_order="left")
