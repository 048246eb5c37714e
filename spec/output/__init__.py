"""What plans and verifications report, and how amounts and times are shown."""
