"""The accelerators' compiled passes."""
