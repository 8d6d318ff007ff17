"""Coding agents on this machine: finding their logs, and starting one on a handoff."""
