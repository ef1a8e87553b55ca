"""The `imrd` command, one module a subcommand."""
