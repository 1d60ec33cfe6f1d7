"""Reading scans and masks, and finding the lungs."""
