"""Predictions, encounters, outcomes and the worklist."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "code_maps",
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("rules", sa.Text(), nullable=False),
        sa.Column("stored_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("version", name="pk_code_maps"),
    )
    op.create_table(
        "used_tokens",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_used_tokens"),
    )
    op.create_index("ix_used_tokens_expires_at", "used_tokens", ["expires_at"])
    op.create_table(
        "bundles",
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("first_used_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("version", name=op.f("pk_bundles")),
    )
    op.create_table(
        "encounters",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("encounter_id", sa.Text(), nullable=False),
        sa.Column("care_unit", sa.Text(), nullable=True),
        sa.Column("bed", sa.Text(), nullable=True),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("placed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("closed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("voided", sa.Boolean(), nullable=False),
        sa.Column("merged_into", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["merged_into"], ["encounters.id"], name=op.f("fk_encounters_merged_into")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_encounters")),
        sa.UniqueConstraint("key", name=op.f("uq_encounters_key")),
        sa.UniqueConstraint("patient_id", "encounter_id", name=op.f("uq_encounters_patient_id_encounter_id")),
    )
    op.create_index("ix_encounters_merged_into", "encounters", ["merged_into"])
    op.create_table(
        "inputs",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("last_used_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_inputs")),
    )
    op.create_table(
        "revisions",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("latest", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_revisions")),
    )
    op.create_table(
        "bundle_files",
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["version"], ["bundles.version"], name=op.f("fk_bundle_files_version"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("version", "name", name=op.f("pk_bundle_files")),
    )
    op.create_table(
        "encounter_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("encounter", sa.Integer(), nullable=False),
        sa.Column("recorded_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("fields", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["encounter"], ["encounters.id"], name=op.f("fk_encounter_changes_encounter"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_encounter_changes")),
    )
    op.create_index(op.f("ix_encounter_changes_encounter"), "encounter_changes", ["encounter"], unique=False)
    op.create_table(
        "model_versions",
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["version"], ["bundles.version"], name=op.f("fk_model_versions_version"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("model_name", "version", name=op.f("pk_model_versions")),
    )
    op.create_table(
        "outcomes",
        sa.Column("encounter", sa.Integer(), nullable=False),
        sa.Column("died", sa.Boolean(), nullable=True),
        sa.Column("ccs", sa.Text(), nullable=True),
        sa.Column("discharged_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("date_only", sa.Boolean(), nullable=False),
        sa.Column("disposition", sa.Text(), nullable=True),
        sa.Column("end_reported_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(
            ["encounter"], ["encounters.id"], name=op.f("fk_outcomes_encounter"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("encounter", name=op.f("pk_outcomes")),
    )
    op.create_table(
        "predictions",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("model_version", sa.Text(), nullable=False),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("encounter", sa.Integer(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("encounter_id", sa.Text(), nullable=False),
        sa.Column("admitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("as_of", sa.DateTime(timezone=True), nullable=False),
        sa.Column("hours", sa.Double(), nullable=False),
        sa.Column("latest_event_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("default_samples", sa.Boolean(), nullable=False),
        sa.Column("policy", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("default_policy", sa.Boolean(), nullable=False),
        sa.Column("decide_outside_window", sa.Boolean(), nullable=False),
        sa.Column("age", sa.Double(), nullable=True),
        sa.Column("gender", sa.Text(), nullable=True),
        sa.Column("ethnicity", sa.Text(), nullable=True),
        sa.Column("care_unit", sa.Text(), nullable=True),
        sa.Column("bed", sa.Text(), nullable=True),
        sa.Column("label", sa.Text(), nullable=True),
        sa.Column("audit", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("mean", sa.Double(), nullable=True),
        sa.Column("std", sa.Double(), nullable=True),
        sa.Column("logit_std", sa.Double(), nullable=True),
        sa.Column("spread", sa.Double(), nullable=True),
        sa.Column("p05", sa.Double(), nullable=True),
        sa.Column("p95", sa.Double(), nullable=True),
        sa.Column("positive", sa.Boolean(), nullable=True),
        sa.Column("positive_fraction", sa.Double(), nullable=True),
        sa.Column("agreement", sa.Double(), nullable=True),
        sa.Column("decision_code", sa.Text(), nullable=True),
        sa.Column("classes", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("warnings", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("events", sa.Integer(), nullable=False),
        sa.Column("unknown_codes", sa.Integer(), nullable=False),
        sa.Column("unusable_values", sa.Integer(), nullable=False),
        sa.Column("profile", sa.LargeBinary(), nullable=True),
        sa.Column("input_digest", sa.LargeBinary(), nullable=False),
        sa.Column("code_map_version", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["code_map_version"], ["code_maps.version"], name="fk_predictions_code_map_version"),
        sa.Column("members", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["encounter"], ["encounters.id"], name=op.f("fk_predictions_encounter")),
        sa.ForeignKeyConstraint(["model_version"], ["bundles.version"], name=op.f("fk_predictions_model_version")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_predictions")),
    )
    op.create_index(
        op.f("ix_predictions_encounter_model_name_as_of_hours"),
        "predictions",
        ["encounter", "model_name", "as_of", "hours"],
        unique=False,
    )
    op.create_table(
        "tracks",
        sa.Column("encounter", sa.Integer(), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("first_admitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("last_admitted_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("first_as_of", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["encounter"], ["encounters.id"], name=op.f("fk_tracks_encounter"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("encounter", "model_name", name=op.f("pk_tracks")),
        sqlite_with_rowid=False,
    )
    op.create_index(
        op.f("ix_tracks_model_name_first_admitted_at"), "tracks", ["model_name", "first_admitted_at"], unique=False
    )
    op.create_index(op.f("ix_tracks_model_name_revision"), "tracks", ["model_name", "revision"], unique=False)
    op.create_table(
        "idempotency_keys",
        sa.Column("key_digest", sa.LargeBinary(), nullable=False),
        sa.Column("request_digest", sa.LargeBinary(), nullable=False),
        sa.Column("prediction_id", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["prediction_id"], ["predictions.id"], name=op.f("fk_idempotency_keys_prediction_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("key_digest", name=op.f("pk_idempotency_keys")),
    )
    op.create_index(op.f("ix_idempotency_keys_prediction_id"), "idempotency_keys", ["prediction_id"], unique=False)
    op.create_table(
        "replies",
        sa.Column("prediction_id", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["prediction_id"], ["predictions.id"], name=op.f("fk_replies_prediction_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("prediction_id", name=op.f("pk_replies")),
    )
    op.create_table(
        "worklist",
        sa.Column("encounter", sa.Integer(), nullable=False),
        sa.Column("model_name", sa.Text(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=False),
        sa.Column("prediction_id", sa.Text(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.Column("risk_order", sa.Double(), nullable=False),
        sa.Column("bed_order", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["encounter"], ["encounters.id"], name=op.f("fk_worklist_encounter"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["prediction_id"], ["predictions.id"], name=op.f("fk_worklist_prediction_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("encounter", "model_name", "since", name=op.f("pk_worklist")),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_worklist_by_risk", "worklist", ["model_name", "until", "risk_order", "encounter"], unique=False)
    op.create_index(
        "ix_worklist_by_unit", "worklist", ["model_name", "until", "unit", "risk_order", "encounter"], unique=False
    )
    op.create_index(op.f("ix_worklist_model_name_since"), "worklist", ["model_name", "since"], unique=False)
    op.create_index(op.f("ix_worklist_prediction_id"), "worklist", ["prediction_id"], unique=False)
    op.execute("INSERT INTO revisions (id, latest) VALUES (1, 0)")
    op.create_table(
        "card_feedback",
        sa.Column("prediction_id", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("outcome_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reason_system", sa.Text(), nullable=True),
        sa.Column("reason_code", sa.Text(), nullable=True),
        sa.Column("comment", sa.Text(), nullable=True),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["prediction_id"], ["predictions.id"], name="fk_card_feedback_prediction_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("prediction_id", "outcome", "outcome_at", name="pk_card_feedback"),
    )
