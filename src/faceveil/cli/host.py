"""The options of commands that work on the database with the storage key, as on a server's host."""

from typing import Annotated

import typer

from faceveil.cli.options import DEFAULT_SITE, KeyOption, SiteOption, VaultOption, with_options
from faceveil.site import Site

StorageKeyOption = Annotated[
    str | None,
    typer.Option("--storage-key", envvar="FACEVEIL_STORAGE_KEY", help="The storage key's file or its content."),
]


def _host(
    site: SiteOption = DEFAULT_SITE,
    vault: VaultOption = None,
    storage_key: StorageKeyOption = None,
    key: KeyOption = None,
) -> Site:
    return Site(site, key=key, vault=vault, storage_key=storage_key)


with_host = with_options("site", _host)


def group(description: str) -> typer.Typer:
    return typer.Typer(help=description, no_args_is_help=True, rich_markup_mode=None)
