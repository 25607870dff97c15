"""The `prepare` commands, which write the files for another machine."""

from pathlib import Path
from typing import Annotated

import typer

from faceveil.cli.host import group, with_host
from faceveil.site import Site, deployment
from faceveil.vault.location import file_of

prepare = group(
    "Write the files for a server's host or a client's machine.\n\n"
    "Example: faceveil prepare server host/ --url https://faces.example.org"
)

FolderArgument = Annotated[Path, typer.Argument(help="A new folder, to copy to that machine.", show_default=False)]


@prepare.command()
@with_host
def server(
    site: Site,
    folder: FolderArgument,
    url: Annotated[
        str | None, typer.Option(help="The server's address, which this site then uses. SQLite vaults need it.")
    ] = None,
) -> None:
    """Write a server's files: the storage key, and the vault or its address. They hold no site key.

    Example: faceveil prepare server host/ --url https://faces.example.org --site site/
    """
    vault = site.vault
    deployment.prepare_server(site, folder, url)
    print(f"Move {folder} to the server's host. There, run faceveil token create and faceveil serve with --site on it.")
    if url is not None:
        print(f"{site.folder} now uses the server at {url}.")
    if file_of(vault) is not None:
        print(f"Once the server runs, remove {vault}: deletions no longer reach that copy.")


@prepare.command()
@with_host
def client(site: Site, folder: FolderArgument, url: Annotated[str, typer.Option(help="The server's address.")]) -> None:
    """Write a client's files: the profile, the site key and the server's address. They hold no vault.

    Example: faceveil prepare client kiosk/ --url https://faces.example.org --site site/
    """
    deployment.prepare_client(site, folder, url)
    print(f"Move {folder} to the client, and use it with --site and a --token. It holds the site key: guard it.")
