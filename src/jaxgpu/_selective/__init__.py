"""This package holds `selective_scan`, the recurrence of Mamba's state-space layer."""
