"""The kinds that own pods: what each makes, and which of its pods need each other."""
