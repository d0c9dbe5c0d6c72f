"""Principal components. `choice.solve` picks a solver, and none makes a centred copy of X."""
