from sqlalchemy import BigInteger, Column, ForeignKey, LargeBinary, Table, Text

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

# The versions that have made a standard prediction under each name, with the revision of the last one.
model_versions = Table(
    "model_versions",
    metadata,
    Column("model_name", Text, primary_key=True),
    Column("version", Text, ForeignKey(bundles.c.version, ondelete="CASCADE"), primary_key=True),
    Column("revision", BigInteger, nullable=False),
)
