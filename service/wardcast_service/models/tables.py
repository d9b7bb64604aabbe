from sqlalchemy import Column, ForeignKey, LargeBinary, Table, Text

from wardcast_service.schema import UtcTime, metadata

bundles = Table(
    "bundles",
    metadata,
    Column("version", Text, primary_key=True),
    Column("task", Text, nullable=False),
    Column("method", Text, nullable=False),
    Column("first_used_at", UtcTime, nullable=False),
)

bundle_files = Table(
    "bundle_files",
    metadata,
    Column("version", Text, ForeignKey(bundles.c.version, ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)
