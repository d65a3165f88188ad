"""`associative_scan`: runs a compiled combine in the scans' schedules, and differentiates it."""
