#pragma once

#include <string>

namespace headrace {

class Session;

/// Returns the HTML sections that show what a backbone has learned without labels: a 2-D map of the
/// embeddings, nearest neighbors, and reconstructions if the task has them. It samples the validation set, or
/// the training set if there is none. This is not a collective operation.
std::string render_representations(Session& session);

}  // namespace headrace
