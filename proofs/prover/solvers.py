"""Z3's solvers, as every proof makes them."""

import z3


def new_solver(simple_in: z3.Context | None = None) -> z3.Solver:
    """Left to itself, Z3 takes Ctrl-C to mean `unknown` for one query, and the program goes on."""
    solver = z3.Solver() if simple_in is None else z3.SimpleSolver(simple_in)
    solver.set(ctrl_c=False)
    return solver
