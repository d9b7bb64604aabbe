"""Bundles kept under their hash, so that an upgrade or a deleted folder never orphans a prediction."""

from collections.abc import Iterable
from datetime import datetime

import safetensors.numpy
from sqlalchemy import Connection, bindparam, insert, select, update

from wardcast.bundle import MANIFEST, THRESHOLDS, Bundle
from wardcast.catalogue import Catalogue
from wardcast.decisions import Thresholds
from wardcast.manifest import Manifest
from wardcast_service.database import upsert
from wardcast_service.errors import NotFound
from wardcast_service.models.tables import bundle_files, bundles, model_versions

_USED = update(model_versions).where(
    model_versions.c.model_name == bindparam("name"), model_versions.c.version == bindparam("of")
)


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


def note_version(connection: Connection, name: str, version: str, revision: int) -> None:
    if not connection.execute(_USED, {"name": name, "of": version, "revision": revision}).rowcount:
        connection.execute(insert(model_versions), {"model_name": name, "version": version, "revision": revision})


def manifests_of(connection: Connection, catalogue: Catalogue | None, versions: Iterable[str]) -> dict[str, Manifest]:
    served = {model.bundle.version: model.manifest for model in catalogue.models.values()} if catalogue else {}
    return {version: served.get(version) or _load_manifest(connection, version) for version in set(versions)}


def _load_manifest(connection: Connection, version: str) -> Manifest:
    return Manifest.model_validate_json(_load_file(connection, version, MANIFEST))


def load_thresholds(connection: Connection, version: str) -> Thresholds:
    """Without the weights, which may be a thousand times larger."""
    manifest, tensors = _load_manifest(connection, version), _load_file(connection, version, THRESHOLDS)
    grid = safetensors.numpy.load(tensors)["thresholds"]
    return Thresholds(manifest.threshold_hours, manifest.threshold_recalls, grid)


def _load_file(connection: Connection, version: str, name: str) -> bytes:
    query = select(bundle_files.c.content).where(bundle_files.c.version == version, bundle_files.c.name == name)
    return bytes(connection.execute(query).scalar_one())
