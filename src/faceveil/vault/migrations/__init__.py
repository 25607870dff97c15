"""Bringing an older vault or backup up to date, in one transaction.

The header's version says which steps are due. Alembic's own table of versions would only repeat it.
"""

from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy import Connection

from faceveil.vault.migrations import version_2
from faceveil.vault.schema import VERSION, header
from faceveil.vault.sealing import Sealer

_STEPS = {2: version_2.upgrade}


def migrate(connection: Connection, sealer: Sealer, found: int) -> None:
    operations = Operations(MigrationContext.configure(connection))
    for version in range(found + 1, VERSION + 1):
        _STEPS[version](operations, sealer)
        connection.execute(header.update().values(version=version))
