"""Makes the copy of a unit that a scanner sees: everything but the answer."""
