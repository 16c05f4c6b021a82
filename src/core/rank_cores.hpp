#pragma once

namespace headrace {

/// Returns the number of cores for this process, which is one of `local_rank_count` ranks on its node. Cores
/// that Slurm or mpirun has already bound to this rank are not divided again.
int get_cores_per_rank(int local_rank_count);

}  // namespace headrace
