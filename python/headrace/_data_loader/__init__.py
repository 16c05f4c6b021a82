"""`headrace.DataLoader`. This package imports torch."""

from .data_loader import DataLoader

__all__ = ["DataLoader"]
