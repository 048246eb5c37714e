"""CrossHair contracts on spec/ and core/. They need the `dev` extra."""
