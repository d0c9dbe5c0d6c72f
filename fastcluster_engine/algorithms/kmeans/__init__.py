"""k-means and its variants. Start with `lloyd`.

lloyd, tolerance, solver        one run, when it stops, and what the runs of a fit share
seeding, greedy                 k-means++ on a coreset, and its compiled inner loop
two_level                       centres for a large k
batch, small_problems           many independent problems, and a kernel for tiny ones
parts                           running such jobs side by side
trimmed, minibatch, bisecting/  the variants
constrained/                    limits on the clusters' sizes
sampled                         fitting on a sample, and labelling every row
breathing, hartigan             the search of `refine`
k_path                          centres for each k of a range, for `choose_k`
prediction, exemplars           a fitted model's answers, and the rows nearest its centres
assignment, clusters            steps on one block, and sums and distances by cluster
"""
