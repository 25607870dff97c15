"""`faceveil reproduce`: a subcommand for each paper."""

import typer

from faceveil.cli.app import lazy_group

_PAPERS = {
    "polyprotect": "reproduce_polyprotect:reproduce_polyprotect",
    "multi-ive": "reproduce_multi_ive:reproduce_multi_ive",
    "gft-gcn": "reproduce_gft_gcn:reproduce_gft_gcn",
}

reproduce = typer.Typer(cls=lazy_group(_PAPERS), no_args_is_help=True)


@reproduce.callback()
def _reproduce() -> None:
    """Repeat a paper's experiments on your data, beside its own numbers.

    Example: faceveil reproduce polyprotect people.csv
    """
