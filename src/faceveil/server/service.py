"""One worker's hold on the vault. All that matters lives in the database, so any number of workers can share it."""

import asyncio
from typing import NamedTuple

from faceveil.errors import Error
from faceveil.files import PathLike
from faceveil.server.batching import Batcher
from faceveil.template import Ticket
from faceveil.vault import events, tokens
from faceveil.vault.attempts import Attempt, Attempts, Limit, Ruling
from faceveil.vault.sql import SqlVault
from faceveil.vault.storage_key import StorageKey
from faceveil.vault.store import Store


class Service:
    def __init__(self, location: PathLike, key: StorageKey, limit: Limit) -> None:
        self.store = Store(location, key)
        self.dimension = self.store.settings().dimension
        # Waiting for the disk would cost a verification more than all the rest of it.
        self._quick_store = Store(location, key, durable=False)
        self.attempts = Batcher(Attempts(self._quick_store, limit).answer)
        self._seen: dict[str, tokens.Token] = {}

    def close(self) -> None:
        self.attempts.close()
        self._quick_store.close()
        self.store.close()

    async def admit(self, text: str, *, checked_later: bool) -> "Call":
        """Where the work itself looks at the token again, a token seen before needs no trip to the database."""
        token = self._seen.get(text) if checked_later else None
        token = token or await asyncio.to_thread(self._authenticate, text)
        return Call(self, text, token)

    def _authenticate(self, text: str) -> tokens.Token:
        with self.store.database.connect() as connection:
            if (token := tokens.authenticate(connection, self.store.sealer, text)) is None:
                self.store.header(connection)  # a retired key also opens no token
                raise tokens.InvalidTokenError
        self._seen[text] = token
        return token


class Call(NamedTuple):
    """One request, from a caller who has shown a good token."""

    service: Service
    secret: str
    token: tokens.Token

    @property
    def vault(self) -> SqlVault:
        return SqlVault(self.service.store, self.token.id)

    async def attempt(self, attempt: Attempt) -> Ticket | Ruling:
        answer = await self.service.attempts.ask(attempt)
        if isinstance(answer, Error):
            raise answer
        return answer

    def log(self, action: str, outcome: str, record_id: int | None = None) -> None:
        """For events that come with no change to a record."""
        with self.service.store.database.connect() as connection:
            events.append(connection, [events.Entry(self.token.id, action, record_id, outcome)])
            connection.commit()

    def __repr__(self) -> str:
        return f"Call(token={self.token.id})"
