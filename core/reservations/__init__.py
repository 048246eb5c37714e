"""Bookings over time, and promises."""
