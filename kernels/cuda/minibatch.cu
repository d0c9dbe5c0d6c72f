// The running sums of mini-batch k-means.
#include "rows.cuh"

// Adds cluster c's rows, order[edges[c]] to order[edges[c + 1] - 1], to `sums` and `gained`. One
// thread adds a column's values one after another, so it rounds as the other backends do.
extern "C" __global__ void add_in_order(Rows rows, const double* weights, const i64* order,
                                        const i64* edges, i64 k, const double* origin, double* sums,
                                        double* gained) {
  const i64 c = grid_thread() / (rows.d + 1), j = grid_thread() % (rows.d + 1);
  if (c >= k) return;
  double* out = j < rows.d ? sums + c * rows.d + j : gained + c;
  double total = *out;
  for (i64 at = edges[c]; at < edges[c + 1]; ++at) {
    const double value = j < rows.d ? __dsub_rn(rows(order[at], j), origin[j]) : 1.0;
    total = __dadd_rn(total, __dmul_rn(value, weights[order[at]]));
  }
  *out = total;
}
