"""The command line: parse, call, print. Each command imports what it uses when it runs."""
