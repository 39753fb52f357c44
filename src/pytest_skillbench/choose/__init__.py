"""Chooses the scanner, threshold or combination to deploy, from stored runs."""
