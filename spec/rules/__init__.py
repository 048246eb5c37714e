"""The rules that the kernel runs.

Each is loop-free Python on integers, booleans and frozen records, about one account, one lease or
one pair of jobs, so that the prover can run the same function on symbolic values.
"""
