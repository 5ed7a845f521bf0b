"""Compiled passes over each kind of data, for any membership rule."""
