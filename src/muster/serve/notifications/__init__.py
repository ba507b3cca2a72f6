"""Notifications: what a team is told, in which words, and through which service."""
