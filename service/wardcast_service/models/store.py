"""Bundles kept under their hash, so that an upgrade or a deleted folder never orphans a prediction."""

from datetime import datetime

from sqlalchemy import Connection, insert, select

from wardcast.bundle import Bundle
from wardcast_service.database import upsert
from wardcast_service.errors import NotFound
from wardcast_service.models.tables import bundle_files, bundles


def keep_bundle(connection: Connection, bundle: Bundle, now: datetime) -> None:
    """Asks the database each time. A note in the process would be wrong after a rollback or a restore."""
    if connection.scalar(select(bundles.c.version).where(bundles.c.version == bundle.version)):
        return
    manifest = bundle.manifest
    row = {"version": bundle.version, "task": manifest.task, "method": manifest.method, "first_used_at": now}
    if connection.scalar(upsert(connection, bundles).values(row).on_conflict_do_nothing().returning(bundles.c.version)):
        files = [{"version": bundle.version, "name": name, "content": each} for name, each in bundle.files.items()]
        connection.execute(insert(bundle_files), files)


def load_bundle(connection: Connection, version: str) -> Bundle:
    rows = connection.execute(select(bundle_files).where(bundle_files.c.version == version)).all()
    if not rows:
        raise NotFound("The database holds no bundle of this version.")
    return Bundle.from_files({row.name: row.content for row in rows}, f"The stored bundle {version}")
