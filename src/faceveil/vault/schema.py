"""The vault's tables, the same on SQLite and PostgreSQL."""

from sqlalchemy import BigInteger, Column, Integer, LargeBinary, MetaData, String, Table

VERSION = 1

metadata = MetaData()

# SQLite makes a key the row id only if its type is spelt INTEGER.
RowId = BigInteger().with_variant(Integer, "sqlite")

header = Table(
    "faceveil_vault",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("vault_id", LargeBinary, nullable=False),
    Column("key_id", String, nullable=False),
    Column("revision", BigInteger, nullable=False),  # counts changes, and supplies row ids that are never used again
    Column("sealed", LargeBinary, nullable=False),
)

records = Table(
    "faceveil_records",
    metadata,
    Column("id", RowId, primary_key=True, autoincrement=False),
    Column("revision", BigInteger, nullable=False, index=True),
    Column("subject_hash", LargeBinary, nullable=False, unique=True),
    Column("sealed", LargeBinary, nullable=False),
)

removals = Table(
    "faceveil_removals",
    metadata,
    Column("revision", RowId, primary_key=True, autoincrement=False),
    Column("record_id", BigInteger, nullable=False),
)

checkpoints = Table(
    "faceveil_checkpoints",
    metadata,
    Column("source", String, primary_key=True),
    Column("position", BigInteger, nullable=False),
)
