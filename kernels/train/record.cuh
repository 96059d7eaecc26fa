// The fields of an entry's scores in a `Record` of backends/state.py, and of their sums by cluster.
#ifndef GPUKM_RECORD_CUH
#define GPUKM_RECORD_CUH

enum { ERROR, GAP, WEIGHT, SCORES };
constexpr int USAGES = SCORES + 1;  // the sums, and then the number of entries

#endif
