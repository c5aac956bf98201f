"""The conformance suite: it plays the runtime and the upstream around any provider."""
