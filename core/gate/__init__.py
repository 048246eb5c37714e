"""The one check that every event passes before it is stored."""
