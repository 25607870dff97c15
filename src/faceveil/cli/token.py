"""The `token` commands."""

from contextlib import closing
from datetime import UTC, datetime
from typing import Annotated

import typer

from faceveil.cli.host import group, with_host
from faceveil.cli.output import JsonOption, emit, table
from faceveil.server import tokens
from faceveil.site import Site
from faceveil.vault import grants

token = group("Make, list and revoke a server's tokens.\n\nExample: faceveil token create --scope admin")


@token.command()
@with_host
def create(
    site: Site,
    scope: Annotated[str, typer.Option(help="verify; enrol, which can also verify; or admin, which can do all.")],
    scores: Annotated[
        bool, typer.Option("--scores", help="Let it see scores. A few dozen of them rebuild a face.")
    ] = False,
    name: Annotated[str, typer.Option(help="A label, such as the device's name.")] = "",
) -> None:
    """Print a new token, and nothing else. It cannot be shown again.

    Example: faceveil token create --scope verify --name front-door --site site/
    """
    with closing(site.store()) as store:
        print(tokens.create(store, scope, scores=scores, name=name))


@token.command("list")
@with_host
def list_tokens(site: Site, as_json: JsonOption = False) -> None:
    """Show every token's id and rights.

    Example: faceveil token list --site site/
    """
    with closing(site.store()) as store, store.reading() as connection:
        found = grants.everyone(store, connection)
    columns = ("id", "name", "scope", "scores", "revoked", "created")
    rows = [
        (one.id, one.name, one.scope, one.scores, one.revoked, datetime.fromtimestamp(one.created, UTC).isoformat())
        for one in found
    ]
    text = table(columns, rows) if rows else "There are no tokens."
    emit(as_json, [dict(zip(columns, row, strict=True)) for row in rows], text)


@token.command()
@with_host
def revoke(
    site: Site, which: Annotated[str, typer.Argument(metavar="ID", help="The token's id, or the token itself.")]
) -> None:
    """Revoke a token. Every server refuses it from its next request on.

    Example: faceveil token revoke 5f3a9c1d7e20 --site site/
    """
    with closing(site.store()) as store:
        print(f"Revoked the token {tokens.revoke(store, which.strip()).id}.")
