#pragma once

namespace headrace {

/// Occupies any of the descriptors 0, 1 and 2 that is closed, so that no file gets its number. A write to a
/// standard output that was closed still fails.
void reserve_standard_descriptors();

/// Makes each stop signal remove the partial files before it terminates the process.
void install_cleanup_handlers();

/// Throws Error if anything that was printed to standard output could not be written.
void flush_standard_output();

}  // namespace headrace
