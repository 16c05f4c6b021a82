#pragma once

#include "nn/custom/keyed_rng.hpp"
#include "nn/layers/layers.hpp"

namespace headrace {

/// The state of one forward pass of a user's code, which the operator overrides receive.
struct ForwardContext {
  enum class Mode {
    evaluation,
    training,
    dummy_batch,  ///< A rank without samples trains on one synthetic sample, which must have no effect.
    probe,        ///< Runs the training code without side effects or collectives.
  };

  std::string_view module_name;  ///< The module's name in error messages.
  Mode mode;
  LayerContext layer_context;
  KeyedRng& rng;
};

}  // namespace headrace
