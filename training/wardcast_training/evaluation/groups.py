"""A data set's encounters, as the core's subgroup code takes them."""

import polars as pl

from wardcast.subgroups import Attribute, Groups, assign
from wardcast_training.evaluation.predictions import Predictions

COLUMNS: dict[Attribute, str] = {
    "gender": "gender",
    "age": "age",
    "ethnicity": "ethnicity",
    "care_unit": "care_unit",
    "length_of_stay": "length_of_stay_days",
}


def groups_of(predictions: Predictions, encounters: pl.DataFrame) -> dict[Attribute, Groups]:
    """Only the attributes that the data set records."""
    scored = pl.DataFrame({"encounter_id": predictions.encounter_ids}, schema={"encounter_id": pl.String})
    rows = scored.join(encounters, "encounter_id", how="left", maintain_order="left")
    return {by: assign(by, rows[column]) for by, column in COLUMNS.items() if rows[column].count()}
