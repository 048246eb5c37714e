"""The theorems: what each says, what it assumes, and the claims that Z3 must prove."""
