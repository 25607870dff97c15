"""Commands for a running server: serve and unlock."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from faceveil.cli.faces import SubjectArgument
from faceveil.cli.host import with_host
from faceveil.cli.options import with_site
from faceveil.embeddings import subject_id
from faceveil.errors import require
from faceveil.server.attempts import Limit
from faceveil.site import Site


@with_host
def serve(
    site: Site,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, TLS is required.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes; more than one suits PostgreSQL.")] = 1,
    tls_cert: Annotated[Path | None, typer.Option(help="The certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's private key, as PEM.")] = None,
    behind_tls_proxy: Annotated[
        bool, typer.Option("--behind-tls-proxy", help="State that a proxy in front provides TLS.")
    ] = False,
    max_failures: Annotated[
        int, typer.Option(min=1, help="Failed verifications that one subject may have within the window.")
    ] = Limit.failures,
    failure_window: Annotated[int, typer.Option(min=1, max=10**9, help="That window, in seconds.")] = Limit.seconds,
) -> None:
    """Serve the vault over HTTP. It needs the storage key, and no site key.

    Example: faceveil serve --site site/ --port 8000
    """
    for module in ("fastapi", "httptools", "prometheus_client", "uvicorn"):
        require(module, extra="server")
    from faceveil.server import process

    listener = process.Listener(host, port, tls_cert, tls_key, behind_tls_proxy)
    with closing(site.store()) as store:  # a bad vault or key fails here, with its reason, and not in every worker
        if site.is_own_vault() and store.header().spare is not False:
            store.mark(spare=False)
    process.serve(site.vault, site.storage_key(), listener, Limit(max_failures, failure_window), workers)


@with_site
def unlock(site: Site, subject: SubjectArgument) -> None:
    """Clear a person's failed attempts, so that a server verifies them again at once.

    Example: faceveil unlock alice --site site/
    """
    with closing(site.keyless_vault()) as vault:
        vault.unlock(subject_id(subject))
    print(f"Unlocked {subject}.")
