"""The commands of the suite. They join the `inferwire` group through entry points."""
