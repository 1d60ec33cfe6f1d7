"""From a volume to the network's input."""
