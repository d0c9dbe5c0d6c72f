"""Principal components. `choice.solve` picks a solver, and none makes a centred copy of X.

Every solver first finds eigenvalues to within rounding of the largest one. Those above the cut of
`spectrum.product_cut` are resolved. If a number that the fit returns is below it, the resolved axes
are taken out and what remains is solved on its own scale, level by level. Rounding is then relative
to each column, not to the largest, so columns of any mix of scales are resolved.

    direct.py      the scatter or the QR triangle   ->  refinement.py   (has a basis of the rest)
    gram.py        the Gram matrix                  ->  deflation.py    (has only a projector)
    iterative.py   Lanczos on the rows              ->  deflation.py
"""
