"""Everything kept on disk: tables, the sample cache, model folders and published checkpoints."""
