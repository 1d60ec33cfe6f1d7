"""From scans to samples, resumably, on any executor."""
