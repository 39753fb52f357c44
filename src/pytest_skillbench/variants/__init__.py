"""The variants: fixed changes that keep what a skill does, to test that a verdict stays."""
