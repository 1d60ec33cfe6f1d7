"""The end-to-end example, on synthetic phantoms."""
