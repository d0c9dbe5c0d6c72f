"""Principal components. No solver makes a centred copy of X.

    choice.py          picks the cheapest solver; problem.py has its request and its answer
    direct.py          solvers of the d x d scatter or QR triangle, then refinement.py
    gram.py            the solver of the n x n Gram matrix, under deflation.py
    iterative.py       Lanczos on the rows, under deflation.py
    passes.py          products with the centred rows
    matrices.py        eigenpairs of a matrix in memory, and whether it fits there
    spectrum.py        the columns' statistics, the eigenpairs, and their rounding
    counting.py        how many components were asked for
    projection.py      a fitted model's scores
    probabilistic.py   a fitted model's density

A solver's first eigenvalues are right only to within rounding of the largest. If the fit needs
smaller ones, the resolved axes are taken out and the rest is solved on its own scale. Rounding is
then relative to each column, so columns of any mix of scales are resolved. The words for this:

    level       the directions that are solved together, once those above them are taken out
    magnitude   the sum of squares that a direction would have if the columns were independent. It
                is what a product adds up before any of it cancels, so it sets the rounding.
    cut         the eigenvalue down to which a level is resolved
    null        a direction whose variance cannot be told from zero

A speed knob here can change the solver, and so the result, but only within the documented error.
"""
