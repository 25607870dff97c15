"""Tokens for a server. The vault keeps a hash of each, sealed with its rights, so no database user can forge one."""

import hashlib
import hmac
import json
import re
import secrets
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace

from sqlalchemy import Connection, bindparam, select

from faceveil._runtime.paths import quoted
from faceveil.errors import AccessError, InputError
from faceveil.vault import events
from faceveil.vault.schema import tokens
from faceveil.vault.sealing import Sealer
from faceveil.vault.store import Store

SCOPES = ("verify", "enrol", "admin")  # each may do all that those before it may
MAX_NAME_LENGTH = 100

_FORM = re.compile(r"fv1_([0-9a-f]{12})_[0-9a-f]{64}")
_BY_ID = select(tokens.c.sealed).where(tokens.c.id == bindparam("token_id"))


@dataclass(frozen=True)
class Token:
    """What is known about a token. None of it is secret."""

    id: str
    name: str
    scope: str
    scores: bool
    created: int  # seconds since 1970
    revoked: bool
    digest: str

    def check_scope(self, scope: str) -> None:
        if SCOPES.index(self.scope) < SCOPES.index(scope):
            raise AccessError(f"This needs a token of scope {scope}, but yours has {self.scope}. Use another token.")


class InvalidTokenError(AccessError):
    """The caller has not shown who they are."""

    def __init__(self) -> None:
        super().__init__("The token is missing, wrong or revoked. Get one with faceveil token create.")


def create(store: Store, scope: str, *, scores: bool = False, name: str = "") -> str:
    """The new token's text, which is stored nowhere."""
    scope = scope.strip().lower().replace("enroll", "enrol")
    if scope not in SCOPES:
        raise InputError(f"There is no scope {quoted(scope)}. Choose {', '.join(SCOPES)}.")
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"A token's name is at most {MAX_NAME_LENGTH} printable characters. Choose another.")
    token_id = secrets.token_hex(6)
    text = f"fv1_{token_id}_{secrets.token_hex(32)}"
    token = Token(token_id, name, scope, scores, int(time.time()), False, _digest(text))
    with store.writing() as (connection, _):
        connection.execute(tokens.insert(), {"id": token_id, "sealed": _sealed(store.sealer, token)})
        events.append_direct(connection, f"token create {token_id}")
    return text


def revoke(store: Store, wanted: str) -> Token:
    """`wanted` is a token's id, or its whole text."""
    with store.writing() as (connection, _):  # the new revision makes every server look at its tokens again
        token = _read(connection, store.sealer, form[1] if (form := _FORM.fullmatch(wanted)) else wanted)
        if token is None:
            raise InputError("The vault has no such token. Find its id with faceveil token list.")
        revoke_all(connection, store.sealer, {token.id})
    return token


def revoke_all(connection: Connection, sealer: Sealer, token_ids: Collection[str]) -> int:
    """Returns how many of them were still good."""
    good = [token for token in _all(connection, sealer) if token.id in token_ids and not token.revoked]
    for token in good:
        _write(connection, sealer, replace(token, revoked=True))
        events.append_direct(connection, f"token revoke {token.id}")
    return len(good)


def everyone(store: Store) -> list[Token]:
    """All tokens, the oldest first."""
    with store.database.connect() as connection:
        found = _all(connection, store.sealer)
        store.header(connection)  # a retired key also opens no token
    return sorted(found, key=lambda token: token.created)


def authenticate(connection: Connection, sealer: Sealer, text: str) -> Token | None:
    token = _read(connection, sealer, form[1]) if (form := _FORM.fullmatch(text)) else None
    return token if token and hmac.compare_digest(token.digest, _digest(text)) and not token.revoked else None


def reseal(connection: Connection, old: Sealer, new: Sealer) -> None:
    for token in _all(connection, old):
        _write(connection, new, token)


def _all(connection: Connection, sealer: Sealer) -> list[Token]:
    return [token for row in connection.execute(select(tokens)).all() if (token := _opened(sealer, *row))]


def _read(connection: Connection, sealer: Sealer, token_id: str) -> Token | None:
    return _opened(sealer, token_id, connection.scalar(_BY_ID, {"token_id": token_id}) or b"")


def _write(connection: Connection, sealer: Sealer, token: Token) -> None:
    connection.execute(tokens.update().where(tokens.c.id == token.id).values(sealed=_sealed(sealer, token)))


def _sealed(sealer: Sealer, token: Token) -> bytes:
    return sealer.box.seal(json.dumps(asdict(token)).encode(), f"token {token.id}".encode())


def _opened(sealer: Sealer, token_id: str, sealed: bytes) -> Token | None:
    content = sealer.box.open(sealed, f"token {token_id}".encode())
    return None if content is None else Token(**json.loads(content))


def _digest(text: str) -> str:
    """A plain hash is enough for 256 random bits."""
    return hashlib.sha256(text.encode()).hexdigest()
