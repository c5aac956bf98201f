"""The real runtime: its installation, its process, and the programs that relay its link."""
