"""The analysis behind `inferwire trace`: the agent tree, token usage and rule violations."""
